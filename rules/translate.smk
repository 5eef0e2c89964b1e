"""Back-translation."""


rule translator:
    """Convert a translation model for CTranslate2."""
    input:
        backbone=get_input("backbone"),
        plan=get_plan_input,
    output:
        directory(f"{STORE}/translator/name={{name}}/{{key}}"),
    log:
        "logs/translator/name={name}/{key}.log",
    benchmark:
        "logs/translator/name={name}/{key}.tsv"
    params:
        backbone=get_param("backbone"),
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
    priority: 3
    message:
        "translator {wildcards.name}"
    script:
        "../scripts/translator.py"


rule translate:
    """Translate one shard of the distinct sentences to another language and back."""
    input:
        columns=get_input("columns"),
        translators=get_input("translator"),
        plan=get_plan_input,
    output:
        directory(f"{STORE}/translate/translation={{translation}}/shard={{shard}}/{{key}}"),
    log:
        "logs/translate/translation={translation}/shard={shard}/{key}.log",
    benchmark:
        "logs/translate/translation={translation}/shard={shard}/{key}.tsv"
    params:
        table=get_param("table"),
        sample_size=get_param("sample_size"),
        forward=get_param("forward"),
        backward=get_param("backward"),
        beam_count=get_param("beam_count"),
        shard_index=get_param("shard_index"),
        shard_count=get_param("shard_count"),
        cache_directory=get_param("cache_directory"),
    threads: get_thread_count
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        gpu=get_gpu_count,
        gpu_slots=get_gpu_slot_count,
    priority: 2
    message:
        "translate {wildcards.translation}, shard {wildcards.shard}"
    script:
        "../scripts/translate.py"


rule back_translate:
    """Assemble the translated sentences into rows."""
    input:
        columns=get_input("columns"),
        shards=get_input("translate"),
        plan=get_plan_input,
    output:
        directory(f"{STORE}/back_translate/translation={{translation}}/{{key}}"),
    log:
        "logs/back_translate/translation={translation}/{key}.log",
    benchmark:
        "logs/back_translate/translation={translation}/{key}.tsv"
    params:
        table=get_param("table"),
        sample_size=get_param("sample_size"),
        shards=get_param("shards"),
    resources:
        mem_mb=estimate_memory_mb,
        runtime=estimate_runtime_minutes,
        local_jobs=1,
    localrule: True
    priority: 2
    message:
        "back_translate {wildcards.translation}"
    script:
        "../scripts/back_translate.py"
