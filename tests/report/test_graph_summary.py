from graphlib import TopologicalSorter

from foldstack.report.dag import render_svg
from foldstack.report.graph_summary import JobSummary, summarize_graph
from foldstack.workflow.graph import get_script


class JobList(list):
    def add_job(self, rule, input_keys=(), **wildcards):
        wildcards = {name: str(value) for name, value in wildcards.items()}
        self.append(JobSummary(f"key{len(self)}", rule, get_script(rule), wildcards, input_keys))
        return self[-1].key

    def add_model(self, name, input_keys=(), rule="train", seed_count=1):
        fits = [
            self.add_job(rule, input_keys, model=name, fold=fold, seed=seed)
            for fold in range(4)
            for seed in range(seed_count)
        ]
        return self.add_job("merge_oof", fits, model=name)


def list_edges(nodes):
    return {(nodes[dependency].label, node.label) for node in nodes.values() for dependency in node.dependencies}


def test_folds_and_seeds_collapse_and_transitive_edges_are_removed():
    jobs = JobList()
    features = jobs.add_job("features", [jobs.add_job("backbone", name="tiny")], table="train", feature="tokens")
    marks = jobs.add_model("marks", [features], seed_count=3)
    blend = jobs.add_job("blend", [marks, jobs.add_model("stack", [features, marks], "stack")])
    jobs.add_job("ensemble", [marks, blend])
    assert list_edges(summarize_graph(jobs)) == {
        ("data", "features"),
        ("features", "train marks ×12"),
        ("train marks ×12", "train stack ×4"),
        ("train stack ×4", "blend"),
        ("blend", "results"),
    }


def test_generations_of_students_on_the_test_file_make_a_chain():
    jobs = JobList()
    teacher = jobs.add_model("a")
    for teacher_name, name in ("ab", "bc"):
        pseudo_labels = jobs.add_job("predict", [teacher], model=teacher_name, table="test")
        teacher = jobs.add_model(name, [pseudo_labels], "train_student")
    jobs.add_job("ensemble", [jobs.add_job("predict", [teacher], model="c", table="test")])
    nodes = summarize_graph(jobs)
    chain = list(TopologicalSorter({name: node.dependencies for name, node in nodes.items()}).static_order())
    assert len(chain) == 8
    assert [nodes[name].dependencies for name in chain] == [(), *((name,) for name in chain[:-1])]


def test_many_models_with_the_same_role_share_a_node():
    jobs = JobList()
    models = [jobs.add_model(f"m{index}") for index in range(30)]
    jobs.add_job("blend", [*models, jobs.add_model("stack", models[:10], "stack")])
    labels = {node.label for node in summarize_graph(jobs).values()}
    assert labels == {"data", "train 10 models ×40", "train 20 models ×80", "train stack ×4", "blend"}
    assert render_svg(summarize_graph(jobs)) == render_svg(summarize_graph(reversed(jobs)))
