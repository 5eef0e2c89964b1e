"""Columns that are computed from each row alone, without labels, once for all folds and models."""


rule features:
    """Compute a table's overlap, statistics, n-grams, tokens, embeddings or frozen states."""
    input:
        columns=get_input("columns", "back_translate"),
        features=get_input("features"),  # Such as the tokens, for frozen states.
        assets=get_input("backbone", "prepare", "tagger"),
        plan=get_plan_input,
    output:
        directory(f"{STORE}/features/table={{table}}/feature={{feature}}/{{key}}"),
    log:
        "logs/features/table={table}/feature={feature}/{key}.log",
    benchmark:
        "logs/features/table={table}/feature={feature}/{key}.tsv"
    params:
        name=get_param("name"),
        options=get_param("options"),
        table=get_param("table"),
    threads: get_thread_count
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        gpu=get_gpu_count,
        gpu_slots=get_gpu_slot_count,
    priority: 3
    message:
        "features {wildcards.table}, {wildcards.feature}"
    script:
        "../scripts/features.py"
