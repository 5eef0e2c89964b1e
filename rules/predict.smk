"""Predictions for new rows."""


rule predict:
    """Predict a table with the mean of a model's folds and seeds."""
    input:
        fits=get_input("train"),
        columns=get_input("columns", "back_translate"),
        features=get_input("features"),
        backbone=get_input("backbone", "prepare"),
        plugins=get_input("code"),
        plan=get_plan_input,
    output:
        directory(f"{STORE}/predict/model={{model}}/table={{table}}/{{key}}"),
    log:
        "logs/predict/model={model}/table={table}/{key}.log",
    benchmark:
        "logs/predict/model={model}/table={table}/{key}.tsv"
    params:
        settings=get_param("settings"),
        task=get_param("task"),
        fits=get_param("fits"),
        table=get_param("table"),
    threads: get_thread_count
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        gpu=get_gpu_count,
        gpu_slots=get_gpu_slot_count,
    message:
        "predict {wildcards.model}, {wildcards.table}"
    script:
        "../scripts/predict.py"
