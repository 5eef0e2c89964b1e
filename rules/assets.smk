"""Pretrained models and other assets, made once for all folds and seeds."""


rule backbone:
    """Download or copy a Hugging Face model, with its weights as safetensors."""
    input:
        files=get_input("file"),  # Of a local directory.
        plan=get_plan_input,
    output:
        directory(f"{STORE}/backbone/name={{name}}/{{key}}"),
    log:
        "logs/backbone/name={name}/{key}.log",
    benchmark:
        "logs/backbone/name={name}/{key}.tsv"
    params:
        repository=get_param("repository"),
        commit=get_param("commit"),
        files=get_param("files"),
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        local_jobs=1,
    localrule: True
    priority: 4
    message:
        "backbone {wildcards.name}"
    script:
        "../scripts/backbone.py"


rule tagger:
    """Download NLTK's part-of-speech tagger."""
    input:
        plan=get_plan_input,
    output:
        directory(f"{STORE}/tagger/{{key}}"),
    log:
        "logs/tagger/{key}.log",
    benchmark:
        "logs/tagger/{key}.tsv"
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        local_jobs=1,
    localrule: True
    priority: 4
    message:
        "tagger"
    script:
        "../scripts/tagger.py"


rule prepare:
    """Pretrain a backbone on the training texts, or select their word vectors."""
    input:
        columns=get_input("columns"),
        backbone=get_input("backbone"),
        vector_files=get_input("file"),
        plan=get_plan_input,
    output:
        directory(f"{STORE}/prepare/asset={{asset}}/{{key}}"),
    log:
        "logs/prepare/asset={asset}/{key}.log",
    benchmark:
        "logs/prepare/asset={asset}/{key}.tsv"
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
        "prepare {wildcards.asset}"
    script:
        "../scripts/prepare.py"


rule download:
    """Fetch everything that the experiment needs from the network, and nothing else."""
    input:
        assets=get_outputs("backbone", "tagger"),
    localrule: True
