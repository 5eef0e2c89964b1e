"""The first level: models that never see the labels of the fold that they predict."""


rule train:
    """Fit one model without one fold, and predict that fold. If a batch has trained the fit, move it into place."""
    input:
        columns=get_input("columns"),
        features=get_input("features"),
        folds=get_input("folds"),
        labels=get_input("labels"),  # Every fold except {fold}.
        weights=get_input("weights"),
        backbone=get_input("backbone", "prepare"),
        plugins=get_input("code"),
        batch=get_batch_input,
        plan=get_plan_input,
    output:
        directory(f"{STORE}/train/{FIT}"),
    log:
        f"logs/train/{FIT}.log",
    benchmark:
        f"logs/train/{FIT}.tsv"
    params:
        settings=get_param("settings"),
        task=get_param("task"),
        training_table=get_param("training_table"),
        validation_table=get_param("validation_table"),
        labels=get_param("labels"),
        fold=get_param("fold"),
        seed=get_param("seed"),
    threads: get_thread_count
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        gpu=get_gpu_count,
        gpu_slots=get_gpu_slot_count,
    priority: 1
    message:
        "train {wildcards.model}, fold {wildcards.fold}, seed {wildcards.seed}"
    script:
        "../scripts/train.py"


rule train_batch:
    """Train several of a model's fits in one process, which imports its libraries once."""
    input:
        columns=get_input("columns"),
        features=get_input("features"),
        folds=get_input("folds"),
        labels=get_input("labels"),  # Each fit receives only those of its training folds.
        weights=get_input("weights"),
        backbone=get_input("backbone", "prepare"),
        plan=get_plan_input,
    output:
        temp(directory(f"{STORE}/train_batch/{BATCH}")),
    log:
        f"logs/train_batch/{BATCH}.log",
    benchmark:
        f"logs/train_batch/{BATCH}.tsv"
    params:
        fits=get_param("fits"),
    threads: get_thread_count
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        gpu=get_gpu_count,
        gpu_slots=get_gpu_slot_count,
    priority: get_batch_priority
    message:
        "train_batch {wildcards.model}, batch {wildcards.batch}"
    script:
        "../scripts/train.py"


rule merge_oof:
    """Average a model's seeds, and concatenate its folds."""
    input:
        fits=get_input("train"),
        plan=get_plan_input,
    output:
        directory(f"{STORE}/merge_oof/model={{model}}/{{key}}"),
    log:
        "logs/merge_oof/model={model}/{key}.log",
    benchmark:
        "logs/merge_oof/model={model}/{key}.tsv"
    params:
        fits=get_param("fits"),
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        local_jobs=1,
    localrule: True
    priority: 1
    message:
        "merge_oof {wildcards.model}"
    script:
        "../scripts/merge.py"
