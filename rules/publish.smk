"""The targets.

`results/` and `bundles/` outlive any one run, so they are not outputs, and Snakemake never deletes them. Each target's
output is a copy of its main files in the store. Its benchmark file is there too, because Snakemake reruns a target whose
benchmark file is missing, and deleting `logs/` must rerun nothing.
"""

ENSEMBLE_KEY = plan.get_job("ensemble").key
BUNDLE_KEY = plan.get_job("bundle").key


rule ensemble:
    """Publish the scores, predictions and report to results/."""
    input:
        oof_scores=get_input("merge", "external", rule="ensemble"),
        test_scores=get_input("predict", "predict_blend", rule="ensemble"),
        blend=get_input("blend", rule="ensemble"),
        columns=get_input("columns", "ids", "slices", rule="ensemble"),
        ground_truth=get_input("ground_truth", rule="ensemble"),
        plugins=get_input("code", rule="ensemble"),
        plan=partial(get_plan_input, rule="ensemble"),
    output:
        report(directory(plan.paths[ENSEMBLE_KEY]), patterns=["{file}.html", "{file}.txt"], category="Results"),
    log:
        "logs/ensemble.log",
    benchmark:
        f"{STORE}/ensemble/benchmark.tsv"
    params:
        key=ENSEMBLE_KEY,
        results_directory=get_param("results_directory", rule="ensemble"),
        run=get_param("run", rule="ensemble"),
        settings=get_param("settings", rule="ensemble"),
        graph=get_param("graph", rule="ensemble"),
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        local_jobs=1,
    localrule: True
    message:
        "ensemble"
    script:
        "../scripts/publish.py"


rule bundle:
    """Write the trained ensemble to bundles/, as one directory that predicts."""
    input:
        fits=get_input("train", rule="bundle"),
        assets=get_input("backbone", "prepare", "tagger", rule="bundle"),
        oof_scores=get_input("merge", "external", rule="bundle"),
        blend=get_input("blend", rule="bundle"),
        ground_truth=get_input("ground_truth", rule="bundle"),
        plugins=get_input("code", rule="bundle"),
        plan=partial(get_plan_input, rule="bundle"),
    output:
        directory(plan.paths[BUNDLE_KEY]),
    log:
        "logs/bundle.log",
    benchmark:
        f"{STORE}/bundle/benchmark.tsv"
    params:
        key=BUNDLE_KEY,
        bundles_directory=get_param("bundles_directory", rule="bundle"),
        task=get_param("task", rule="bundle"),
        data_settings=get_param("data_settings", rule="bundle"),
        join_key=get_param("join_key", rule="bundle"),
        feature_types=get_param("feature_types", rule="bundle"),
        models=get_param("models", rule="bundle"),
        sources=get_param("sources", rule="bundle"),
        members=get_param("members", rule="bundle"),
        blend=get_param("blend", rule="bundle"),
        oof=get_param("oof", rule="bundle"),
        ground_truth=get_param("ground_truth", rule="bundle"),
        metric=get_param("metric", rule="bundle"),
        decision=get_param("decision", rule="bundle"),
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        local_jobs=1,
    localrule: True
    message:
        "bundle"
    script:
        "../scripts/bundle.py"
