"""The user's files become store entries. No other rule reads them."""


rule ingest:
    """Store each column, and each fold's labels, under the digest of its contents."""
    input:
        tables=list_data_files(),
        plugins=get_input("code", rule="ingest"),
        plan=partial(get_plan_input, rule="ingest"),
    output:
        columns=list_data_outputs("columns"),
        ids=list_data_outputs("ids"),
        slices=list_data_outputs("slices"),
        folds=list_data_outputs("folds"),
        labels=list_data_outputs("labels"),
        weights=list_data_outputs("weights"),
        ground_truth=list_data_outputs("ground_truth"),
        external=list_data_outputs("external"),
    log:
        "logs/ingest.log",
    benchmark:
        "logs/ingest.tsv"
    params:
        request=get_param("request", rule="ingest"),
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        local_jobs=1,
    localrule: True
    message:
        "ingest"
    script:
        "../scripts/ingest.py"
