"""foldstack: `snakemake --cores 8 ensemble` reads config.yaml, or the file given with --configfile."""


include: "rules/common.smk"
include: "rules/ingest.smk"
include: "rules/assets.smk"
include: "rules/translate.smk"
include: "rules/features.smk"
include: "rules/train.smk"
include: "rules/predict.smk"
include: "rules/students.smk"
include: "rules/stack.smk"
include: "rules/blend.smk"
include: "rules/publish.smk"


set_default_target("ensemble")


onstart:
    start_run()


onsuccess:
    controller.print_leaderboard()
    controller.finish_run()


onerror:
    controller.report_failure(get_schedule().allocator.limits)
    controller.finish_run()
