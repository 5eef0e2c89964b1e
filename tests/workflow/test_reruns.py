"""Exactly which jobs rerun. Every test also moves the directory."""

import os
import shutil

from tests.experiment import DATA, NET, TREES

BLENDING = {"blend": 1, "predict_blend test": 1, "ensemble": 1}
STACKING = {"stack stack": 3, "merge_stack stack": 1, "predict_stack stack": 1} | BLENDING
AFTER_NET = {"merge_oof net": 1, "predict net": 1} | STACKING


def reverse_keys(value):
    return {key: reverse_keys(value[key]) for key in reversed(value)} if isinstance(value, dict) else value


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_a_second_run_runs_no_job(finished):
    assert finished.first_run.counts["train net"] == 3
    assert finished.run().jobs == []


def test_changes_without_effect_run_no_job(experiment, project):
    for path in (*experiment.directory.glob("*.csv"), *experiment.directory.glob("encoder/*"), *project.rglob("*.py")):
        path.touch()
    experiment.settings = reverse_keys(experiment.settings)
    replace_text(project / "foldstack/nn/pooling.py", "import torch\n", "# A comment.\n\n\nimport  torch\n")
    replace_text(project / "scripts/train.py", '"""Fits one model', '"""Trains one model')
    experiment.write_table("train.csv", experiment.read_table("train.csv").assign(unused="anything"))
    for name in (".snakemake", "logs"):
        shutil.rmtree(experiment.directory / name)
    assert experiment.run("--cores", "1").jobs == []


def test_renaming_a_model_only_publishes_the_new_name(experiment):
    previous_tables = experiment.read_published_tables()
    run = experiment.run(models={"a net; $(x)": NET, "trees": TREES, "stack": TREES | {"inputs": ["a net; $(x)"]}})
    assert run.jobs == ["ensemble"]
    assert experiment.read_published_tables() == {
        name.replace("net", "a net; $(x)"): table for name, table in previous_tables.items()
    }


def test_a_learning_rate_retrains_that_model_and_going_back_retrains_nothing(experiment):
    previous_tables = experiment.read_published_tables()
    changed = experiment.settings["models"] | {"net": NET | {"learning_rate": 1e-3}}
    assert experiment.run(models=changed).counts == {"train net": 3} | AFTER_NET
    assert experiment.read_published_tables()["oof/net.csv"] != previous_tables["oof/net.csv"]
    assert experiment.run().jobs == ["ensemble"]
    assert experiment.read_published_tables() == previous_tables

    history = experiment.read_table("results/history.csv").query("model == 'ensemble'")
    assert list(history["changed"]) == [
        "first run",
        "models.net.learning_rate: 3e-05 → 0.001",
        "models.net.learning_rate: 0.001 → 3e-05",
    ]
    assert float(history["cv"].iloc[-1]) == experiment.read_metrics()["ensemble"]["cv"]


def test_a_new_seed_trains_only_that_seed(experiment):
    run = experiment.plan(models=experiment.settings["models"] | {"net": NET | {"seeds": [0, 1]}})
    assert run.counts == {"train net": 3} | AFTER_NET
    assert all(job.endswith("seed 1") for job in run.jobs if job.startswith("train"))


def test_a_new_model_reuses_the_features_and_the_other_models(experiment):
    run = experiment.plan(models=experiment.settings["models"] | {"more": {"like": "net", "pooling": "max"}})
    assert run.counts == {"train more": 3, "merge_oof more": 1, "predict more": 1} | BLENDING


def test_alpha_only_blends_again(experiment):
    assert experiment.plan(ensemble={"alpha": 5}).counts == BLENDING


def test_a_new_test_file_trains_nothing(experiment):
    experiment.write_table("other.csv", experiment.read_table("test.csv").head(7).drop(columns=["content", "wording"]))
    run = experiment.run(data=DATA | {"test": "other.csv"})
    predictions = {"predict net": 1, "predict trees": 1, "predict_stack stack": 1, "predict_blend test": 1}
    assert run.counts == {"ingest": 1, "features test": 4, "ensemble": 1} | predictions
    assert len(experiment.read_scores("predictions.csv")) == 7
    assert "test" not in experiment.read_metrics()["ensemble"]


def test_editing_an_imported_module_reruns_what_imports_it(experiment, project):
    replace_text(project / "foldstack/nn/optimizer.py", "import torch\n", "import torch\n\nEDITED = True\n")
    assert experiment.plan().counts == {"train net": 3} | AFTER_NET


def test_editing_a_metric_retrains_nothing(experiment, project):
    replace_text(
        project / "foldstack/scoring/metrics.py", "import numpy as np\n", "import numpy as np\n\nEDITED = True\n"
    )
    assert experiment.plan().counts == BLENDING


def test_a_changed_label_is_seen_in_a_file_that_keeps_its_size_and_time(experiment):
    path, train = experiment.directory / "train.csv", experiment.read_table("train.csv")
    assert experiment.plan().jobs == []
    previous_status, label = path.stat(), train.loc[0, "content"]
    train.loc[0, "content"] = label[:-1] + ("1" if label[-1] != "1" else "2")
    experiment.write_table("train.csv", train)
    os.utime(path, ns=(previous_status.st_atime_ns, previous_status.st_mtime_ns))
    assert path.stat().st_size == previous_status.st_size

    run, label_fold = experiment.plan(), experiment.read_scores("folds.csv")["fold"].iloc[0]
    assert (
        run.counts
        == {"ingest": 1, "train net": 2, "train trees": 2, "merge_oof trees": 1, "predict trees": 1} | AFTER_NET
    )
    assert not any(f"fold {label_fold}" in job for job in run.jobs if job.startswith("train"))


def test_changed_weights_in_a_backbone_directory_rerun_its_models(experiment):
    weights = experiment.directory / "encoder/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\x80>")
    counts = experiment.plan().counts
    assert (counts["backbone encoder"], counts["train net"], counts["train trees"]) == (1, 3, 0)


def test_a_deleted_result_is_published_again_and_other_files_are_left_alone(experiment):
    previous_tables = experiment.read_published_tables()
    (experiment.directory / "results/oof.csv").unlink()
    (experiment.directory / "results/notes.txt").write_text("mine")
    assert experiment.run().jobs == ["ensemble"]
    assert experiment.read_published_tables() == previous_tables
    assert (experiment.directory / "results/notes.txt").read_text() == "mine"

    (experiment.directory / "results/notes.txt").rename(experiment.directory / "results/oof/more.csv")
    assert "would overwrite results/oof/more.csv" in experiment.run(fails=True, models={"more": TREES}).output


def test_two_runs_from_an_empty_store_give_the_same_bytes(experiment):
    previous_tables = experiment.read_published_tables()
    for name in ("store", "results"):
        shutil.rmtree(experiment.directory / name)
    assert experiment.run().counts["train net"] == 3
    assert experiment.read_published_tables() == previous_tables
