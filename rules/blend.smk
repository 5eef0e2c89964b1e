"""The ensemble's weights."""


rule blend:
    """Fit the weights, and score every blender with each fold's weights fitted on the others."""
    input:
        oof_scores=get_input("merge", "external"),
        ground_truth=get_input("ground_truth"),
        plugins=get_input("code"),
        plan=get_plan_input,
    output:
        directory(f"{STORE}/blend/{{key}}"),
    log:
        "logs/blend/{key}.log",
    benchmark:
        "logs/blend/{key}.tsv"
    params:
        task=get_param("task"),
        ground_truth=get_param("ground_truth"),
        members=get_param("members"),
        settings=get_param("settings"),
        fixed_weights=get_param("fixed_weights"),
        metric=get_param("metric"),
        decision=get_param("decision"),
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        local_jobs=1,
    localrule: True
    message:
        "blend"
    script:
        "../scripts/blend.py"


rule predict_blend:
    """Blend the members' predictions for a table."""
    input:
        blend=get_input("blend"),
        member_scores=get_input("predict", "external"),
        plan=get_plan_input,
    output:
        directory(f"{STORE}/predict_blend/table={{table}}/{{key}}"),
    log:
        "logs/predict_blend/table={table}/{key}.log",
    benchmark:
        "logs/predict_blend/table={table}/{key}.tsv"
    params:
        task=get_param("task"),
        blend=get_param("blend"),
        members=get_param("members"),
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        local_jobs=1,
    localrule: True
    message:
        "predict_blend {wildcards.table}"
    script:
        "../scripts/predict_blend.py"
