"""Pseudo-labelling."""


rule pseudo_label:
    """Label extra rows with one fold's fits of a teacher."""
    input:
        fits=get_input("train"),
        columns=get_input("columns", "back_translate"),
        features=get_input("features"),
        input_scores=get_input("predict", "external"),
        backbone=get_input("backbone", "prepare"),
        plugins=get_input("code"),
        plan=get_plan_input,
    output:
        directory(f"{STORE}/pseudo_label/model={{model}}/table={{table}}/fold={{fold}}/{{key}}"),
    log:
        "logs/pseudo_label/model={model}/table={table}/fold={fold}/{key}.log",
    benchmark:
        "logs/pseudo_label/model={model}/table={table}/fold={fold}/{key}.tsv"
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
    priority: 1
    message:
        "pseudo_label {wildcards.model}, {wildcards.table}, fold {wildcards.fold}"
    script:
        "../scripts/predict.py"


rule train_student:
    """Like `train`, on the real rows and the pseudo-labelled ones."""
    input:
        columns=get_input("columns", "back_translate"),
        features=get_input("features"),
        teacher_scores=get_input("predict", "predict_blend", "merge", "external"),
        folds=get_input("folds"),
        labels=get_input("labels"),  # Every fold except {fold}.
        weights=get_input("weights"),
        backbone=get_input("backbone", "prepare"),
        plugins=get_input("code"),
        batch=get_batch_input,
        plan=get_plan_input,
    output:
        directory(f"{STORE}/train_student/{FIT}"),
    log:
        f"logs/train_student/{FIT}.log",
    benchmark:
        f"logs/train_student/{FIT}.tsv"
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
        gpu=get_gpu_count,
        gpu_slots=get_gpu_slot_count,
    priority: 1
    message:
        "train_student {wildcards.model}, fold {wildcards.fold}, seed {wildcards.seed}"
    script:
        "../scripts/train.py"


rule train_student_batch:
    """Like `train_batch`, for a student."""
    input:
        columns=get_input("columns", "back_translate"),
        features=get_input("features"),
        teacher_scores=get_input("predict", "predict_blend", "merge", "external"),
        folds=get_input("folds"),
        labels=get_input("labels"),  # Each fit receives only those of its training folds.
        weights=get_input("weights"),
        backbone=get_input("backbone", "prepare"),
        plan=get_plan_input,
    output:
        temp(directory(f"{STORE}/train_student_batch/{BATCH}")),
    log:
        f"logs/train_student_batch/{BATCH}.log",
    benchmark:
        f"logs/train_student_batch/{BATCH}.tsv"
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
        "train_student_batch {wildcards.model}, batch {wildcards.batch}"
    script:
        "../scripts/train.py"
