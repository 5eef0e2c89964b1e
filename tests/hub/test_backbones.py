"""Storing a model from the hub or from a directory."""

import json
import shlex
import socket
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
import sentencepiece
import torch
import transformers
import yaml
from huggingface_hub import constants
from safetensors.torch import load_file

from foldstack.atomic import remove_path
from foldstack.errors import FoldstackError
from foldstack.models.tokenizer import Tokenizer
from foldstack.nn.pretrained import load_pretrained
from foldstack.workflow import graph
from tests.hub.jobs import execute_jobs, plan_config
from tests.hub.replicas import read_original_weights
from tests.hub.server import read_files

BERT, MINILM = "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
DEBERTA, MDEBERTA = "microsoft/deberta-v3-base", "microsoft/mdeberta-v3-base"
SCIBERT = "allenai/scibert_scivocab_cased"


def plan_models(models, **settings):
    Path("train.csv").write_text("text,score\n" + "".join(f"text {index},{index}\n" for index in range(6)))
    data = {"train": "train.csv", "text": "text", "targets": "score"}
    config = {"task": "regression", "data": data, "folds": 2, "models": models} | settings
    Path("config.yaml").write_text(yaml.safe_dump(config))
    return plan_config("config.yaml")


def plan_backbone(name, kind="transformer", **settings):
    return plan_models({"model": {"kind": kind, "backbone": str(name)} | settings})


def execute_backbone_job(plan):
    execute_jobs(plan, ["backbone"])
    return Path(plan.paths[plan.get_job("backbone").key])


def store_backbone(name, **settings):
    return execute_backbone_job(plan_backbone(name, **settings))


def assert_has_weights(directory, expected_weights, prefix):
    model, _ = load_pretrained(directory)
    for name, weight in model.named_parameters():
        assert torch.equal(weight, expected_weights[prefix + name].float()), name
    assert not list(directory.glob("*.bin"))


def test_deberta_is_stored_with_a_tokenizer_json_that_matches_sentencepiece(hub):
    directory, text = store_backbone(DEBERTA), "The old Queen leaves with 2 workers."
    expected_ids = sentencepiece.SentencePieceProcessor(str(hub.get_replica(DEBERTA) / "spm.model")).encode(text)
    assert (directory / "tokenizer.json").exists()
    tokenizer = Tokenizer(str(directory))
    assert tokenizer.build_windows(*tokenizer.encode_texts([text])).ids == [1, *expected_ids, 2]


@pytest.mark.parametrize("is_directory", [False, True])
def test_generator_checkpoint_does_not_overwrite_the_encoder(hub, is_directory):
    replica = hub.get_replica(MDEBERTA)
    directory = store_backbone(replica if is_directory else MDEBERTA)
    assert_has_weights(directory, read_original_weights(replica), "deberta.")
    assert "pytorch_model.generator.bin" not in hub.requested_files


def test_conversion_keeps_the_precision_and_adds_no_random_weights(hub):
    stored_weights = load_file(store_backbone(DEBERTA) / "model.safetensors")
    assert stored_weights.keys() <= read_original_weights(hub.get_replica(DEBERTA)).keys()
    assert {weight.dtype for weight in stored_weights.values()} == {torch.float16}


def test_pickle_is_not_downloaded_beside_safetensors(hub):
    store_backbone(BERT)
    assert "model.safetensors" in hub.requested_files
    assert "pytorch_model.bin" not in hub.requested_files


@pytest.mark.parametrize("is_pickled", [False, True])
def test_sharded_checkpoint_is_stored_with_its_language_model_head(hub, is_pickled):
    directory = hub.get_replica(BERT).copy("model")
    model = transformers.AutoModelForMaskedLM.from_pretrained(directory)
    torch.nn.init.normal_(model.cls.predictions.bias)
    weights = model.state_dict()
    for name in ("model.safetensors", "pytorch_model.bin"):
        (directory / name).unlink()
    if is_pickled:
        weight_map = {name: f"pytorch_model-0000{1 + ('layer.1' in name)}-of-00002.bin" for name in weights}
        for shard in set(weight_map.values()):
            torch.save({name: weights[name] for name in weights if weight_map[name] == shard}, directory / shard)
        (directory / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    else:
        model.save_pretrained(directory, max_shard_size="20KB")
    hub.get_repository(BERT).add_commit(read_files(directory))

    stored_model, missing_names = load_pretrained(store_backbone(BERT), "AutoModelForMaskedLM")
    assert not missing_names
    torch.testing.assert_close(stored_model.state_dict(), weights, rtol=0, atol=0)


def test_backbone_stored_by_other_code_is_not_reused_and_neither_is_anything_downstream(hub, monkeypatch):
    compute_digests = graph.compute_job_code_digests

    def compute_earlier_digests(script, modules):
        digests = compute_digests(script, modules)
        return digests | {"scripts/backbone.py": "earlier"} if script == "backbone" else digests

    with monkeypatch.context() as patch:
        patch.setattr(graph, "compute_job_code_digests", compute_earlier_digests)
        earlier_plan = plan_backbone(MDEBERTA)
    (execute_backbone_job(earlier_plan) / "model.safetensors").write_bytes(b"corrupt")

    plan = plan_backbone(MDEBERTA)
    assert [plan.jobs[key].rule for key in plan.jobs.keys() & earlier_plan.jobs.keys()] == ["ingest"]
    loading_code = {
        "scripts/backbone.py",
        "foldstack/cache/backbone_files.py",
        "foldstack/cache/backbone_conversion.py",
    }
    assert loading_code <= plan.get_job("backbone").code_digests.keys()
    assert_has_weights(execute_backbone_job(plan), read_original_weights(hub.get_replica(MDEBERTA)), "deberta.")


# Checkpoints that only unrestricted unpickling reads


def test_legacy_pickle_is_replaced_by_the_conversion_of_the_hub(hub):
    repository = hub.get_repository(SCIBERT)
    repository.add_commit(repository.get_files() | {"README.md": b"Edited after the conversion."})
    assert_has_weights(store_backbone(SCIBERT), read_original_weights(hub.get_replica(SCIBERT)), "bert.")


@pytest.mark.parametrize("defect", ["other author", "other weights", "lookup fails"])
def test_legacy_pickle_without_a_matching_conversion_is_refused(hub, defect):
    repository = hub.get_repository(SCIBERT)
    if defect == "other author":
        repository.pull_request_authors = ["someone"]
    elif defect == "other weights":
        repository.add_commit(
            repository.get_files() | {"pytorch_model.bin": hub.get_repository(BERT).get_files()["pytorch_model.bin"]}
        )
    else:
        hub.get_failure = lambda path: (503, "") if path.endswith("/discussions") else None
    reason = "conversion failed.*503" if defect == "lookup fails" else "safetensors/convert"
    with pytest.raises(FoldstackError, match=f"(?s)cannot be loaded safely.*hf download {SCIBERT}.*{reason}"):
        store_backbone(SCIBERT)
    assert not list(Path("store/backbone").glob("*/*"))


def test_command_in_the_refusal_converts_a_legacy_pickle(hub):
    directory = hub.get_replica(SCIBERT).copy("model")
    with pytest.raises(FoldstackError, match="cannot be loaded safely") as refusal:
        store_backbone(directory)
    _, *arguments = shlex.split(str(refusal.value).splitlines()[-1])
    subprocess.run([sys.executable, *arguments], cwd=directory, check=True)
    assert_has_weights(store_backbone(directory), read_original_weights(directory), "bert.")


class _DirectoryCreator:
    def __reduce__(self):
        return Path.mkdir, (Path("unpickled").absolute(),)


@pytest.mark.parametrize("is_zip", [False, True])
def test_code_in_a_pickle_is_never_executed(hub, is_zip):
    directory = hub.get_replica(DEBERTA).copy("model")
    torch.save({"weight": _DirectoryCreator()}, directory / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(FoldstackError, match="cannot be loaded safely"):
        store_backbone(directory)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("name", "file_name", "damage", "message"),
    [
        (BERT, "model.safetensors", lambda content: content[:-100], "is corrupt"),
        (DEBERTA, "pytorch_model.bin", lambda content: content[:-100], "Cannot load the weights"),
        (DEBERTA, "pytorch_model.bin", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_damaged_weight_file_is_refused(hub, name, file_name, damage, message):
    path = hub.get_replica(name).copy("model") / file_name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FoldstackError, match=message):
        store_backbone("model")


# Letter case


@pytest.mark.parametrize(
    ("name", "tokenizer_config", "is_cased"),
    [
        (SCIBERT, None, True),
        ("allenai/scibert_scivocab_uncased", None, False),
        (SCIBERT, {"do_lower_case": True}, False),
    ],
)
def test_vocabulary_decides_the_letter_case_unless_a_config_does(hub, name, tokenizer_config, is_cased):
    if tokenizer_config:
        repository = hub.get_repository(name)
        repository.add_commit(repository.get_files() | {"tokenizer_config.json": json.dumps(tokenizer_config).encode()})
    directory = store_backbone(name)
    tokens = (hub.get_replica(name) / "vocab.txt").read_text().split()
    expected_ids = [tokens.index(token) for token in (["D", "##N", "##A"] if is_cased else ["d", "##n", "##a"])]
    assert Tokenizer(str(directory)).encode_texts(["DNA"])[0].ids == expected_ids
    # `pretraining` saves the tokenizer again through transformers.
    assert transformers.AutoTokenizer.from_pretrained(directory).encode("DNA")[1:-1] == expected_ids


# Revisions


@pytest.mark.parametrize("kind", ["transformer", "frozen"])
def test_revision_is_stored_and_pinned_apart_from_main(hub, kind):
    repository = hub.get_repository(BERT)
    tagged_commit = repository.add_commit(repository.get_files() | {"notes.txt": b"tagged"}, "v2")
    assert not (store_backbone(BERT, kind=kind) / "notes.txt").exists()
    assert (store_backbone(BERT, kind=kind, revision="v2") / "notes.txt").read_text() == "tagged"
    expected_pins = {BERT: repository.references["main"], f"{BERT}@v2": tagged_commit}
    assert json.loads(Path("foldstack.lock").read_text()) == expected_pins

    repository.add_commit(repository.get_files(), "v2")
    assert plan_backbone(BERT, kind, revision="v2").get_job("backbone").params["commit"] == tagged_commit


def test_like_inherits_the_revision_only_with_the_backbone(hub):
    parent = {"kind": "transformer", "backbone": SCIBERT, "revision": "refs/pr/1"}
    plan_models({"a": parent, "b": {"like": "a", "epochs": 1}, "c": {"like": "a", "backbone": BERT}})
    assert json.loads(Path("foldstack.lock").read_text()).keys() == {f"{SCIBERT}@refs/pr/1", BERT}


def test_invalid_revision_is_rejected_by_planning(hub):
    with pytest.raises(FoldstackError, match='has no revision "v9"'):
        plan_backbone(BERT, revision="v9")
    with pytest.raises(FoldstackError, match=r"is a directory. Remove `revision`"):
        plan_backbone(hub.get_replica(BERT), revision="main")


def test_translators_take_a_revision_and_the_default_one_a_target_language(hub):
    student = {"kind": "linear", "pseudo": {"rows": "zh", "teachers": "teacher"}}
    translation = {"backward": {"model": "Helsinki-NLP/opus-mt-zh-en", "revision": "refs/pr/1"}}
    for forward in ({}, {"forward": "Helsinki-NLP/opus-mt-en-zh"}):
        plan = plan_models(
            {"teacher": {"kind": "linear"}, "student": student}, translations={"zh": translation | forward}
        )
        assert plan.get_job("translate").params["forward"]["target_language"] == "cmn_Hans"
    expected_pins = {"Helsinki-NLP/opus-mt-en-zh", "Helsinki-NLP/opus-mt-zh-en@refs/pr/1"}
    assert json.loads(Path("foldstack.lock").read_text()).keys() == expected_pins


# Failures of the hub. Planning has cached config.json by the time that the job runs.


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("route", ["/tree/", "/model.safetensors"])
def test_temporary_failure_is_retried(hub, status, route):
    plan, attempts = plan_backbone(MINILM), count()
    hub.get_failure = lambda path: (status, "") if route in path and next(attempts) < 3 else None
    assert read_files(execute_backbone_job(plan)) == read_files(hub.get_replica(MINILM))
    assert next(attempts) > 3


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("route", ["/tree/", "/1_Pooling/"])
def test_lasting_failure_is_reported_with_its_status_and_stores_nothing(hub, status, route):
    plan = plan_backbone(MINILM)
    hub.get_failure = lambda path: (status, "") if route in path else None
    with pytest.raises(FoldstackError, match=f"could not be fetched.*{status}.*run again"):
        execute_backbone_job(plan)
    hub.get_failure = lambda path: None
    assert read_files(execute_backbone_job(plan)) == read_files(hub.get_replica(MINILM))


def test_refused_connection_is_reported_as_a_network_failure(hub, set_hub_endpoint):
    plan = plan_backbone(MINILM)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))  # It does not listen, so it refuses connections.
        set_hub_endpoint(f"http://127.0.0.1:{unused_socket.getsockname()[1]}")
        with pytest.raises(FoldstackError, match=r"could not be fetched.*refused.*Check the network"):
            execute_backbone_job(plan)


def test_offline_mode_requires_a_complete_download(hub, monkeypatch):
    plan = plan_backbone(MINILM)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(FoldstackError, match="HF_HUB_OFFLINE is set"):
        execute_backbone_job(plan)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    execute_backbone_job(plan)
    remove_path(Path("store"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert read_files(store_backbone(MINILM)) == read_files(hub.get_replica(MINILM))


@pytest.mark.parametrize("route", ["/config.json", "/model.safetensors"])
def test_gated_model_gets_a_hint_to_log_in(hub, route):
    hub.get_failure = lambda path: (401, "GatedRepo") if route in path else None
    with pytest.raises(FoldstackError, match=r"is a gated model.*hf auth login"):
        store_backbone(BERT)


def test_unknown_name_and_missing_weights_have_their_own_messages(hub):
    with pytest.raises(FoldstackError, match="no public model of that name"):
        plan_backbone("nobody/nothing")
    repository = hub.get_repository(BERT)
    repository.add_commit({"config.json": repository.get_files()["config.json"], "tf_model.h5": b""})
    with pytest.raises(FoldstackError, match=r"has no model.safetensors or pytorch_model.bin"):
        store_backbone(BERT)
