"""The second level: models that read the first level's out-of-fold scores."""


rule stack:
    """Like `train`, with other models' scores as features."""
    input:
        columns=get_input("columns", "back_translate"),
        features=get_input("features"),
        input_scores=get_input("merge", "external"),  # The inputs' OOF scores.
        teacher_scores=get_input("predict", "predict_blend"),
        folds=get_input("folds"),
        labels=get_input("labels"),  # Every fold except {fold}.
        weights=get_input("weights"),
        plugins=get_input("code"),
        batch=get_batch_input,
        plan=get_plan_input,
    output:
        directory(f"{STORE}/stack/{FIT}"),
    log:
        f"logs/stack/{FIT}.log",
    benchmark:
        f"logs/stack/{FIT}.tsv"
    params:
        settings=get_param("settings"),
        task=get_param("task"),
        training_table=get_param("training_table"),
        validation_table=get_param("validation_table"),
        labels=get_param("labels"),
        fold=get_param("fold"),
        seed=get_param("seed"),
        pseudo_labels=get_param("pseudo_labels"),
    threads: get_thread_count
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
    priority: 1
    message:
        "stack {wildcards.model}, fold {wildcards.fold}, seed {wildcards.seed}"
    script:
        "../scripts/train.py"


rule stack_batch:
    """Like `train_batch`, for a stacker."""
    input:
        columns=get_input("columns", "back_translate"),
        features=get_input("features"),
        input_scores=get_input("merge", "external"),  # The inputs' OOF scores.
        teacher_scores=get_input("predict", "predict_blend"),
        folds=get_input("folds"),
        labels=get_input("labels"),  # Each fit receives only those of its training folds.
        weights=get_input("weights"),
        plan=get_plan_input,
    output:
        temp(directory(f"{STORE}/stack_batch/{BATCH}")),
    log:
        f"logs/stack_batch/{BATCH}.log",
    benchmark:
        f"logs/stack_batch/{BATCH}.tsv"
    params:
        fits=get_param("fits"),
    threads: get_thread_count
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
    priority: get_batch_priority
    message:
        "stack_batch {wildcards.model}, batch {wildcards.batch}"
    script:
        "../scripts/train.py"


rule merge_stack:
    """Average a stacker's seeds, and concatenate its folds."""
    input:
        fits=get_input("train"),
        plan=get_plan_input,
    output:
        directory(f"{STORE}/merge_stack/model={{model}}/{{key}}"),
    log:
        "logs/merge_stack/model={model}/{key}.log",
    benchmark:
        "logs/merge_stack/model={model}/{key}.tsv"
    params:
        fits=get_param("fits"),
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        local_jobs=1,
    localrule: True
    priority: 1
    message:
        "merge_stack {wildcards.model}"
    script:
        "../scripts/merge.py"


rule predict_stack:
    """Predict a table with a stacker, from its inputs' predictions."""
    input:
        fits=get_input("train"),
        columns=get_input("columns", "back_translate"),
        features=get_input("features"),
        input_scores=get_input("predict", "external"),
        plugins=get_input("code"),
        plan=get_plan_input,
    output:
        directory(f"{STORE}/predict_stack/model={{model}}/table={{table}}/{{key}}"),
    log:
        "logs/predict_stack/model={model}/table={table}/{key}.log",
    benchmark:
        "logs/predict_stack/model={model}/table={table}/{key}.tsv"
    params:
        settings=get_param("settings"),
        task=get_param("task"),
        fits=get_param("fits"),
        table=get_param("table"),
    threads: get_thread_count
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
    message:
        "predict_stack {wildcards.model}, {wildcards.table}"
    script:
        "../scripts/predict.py"
