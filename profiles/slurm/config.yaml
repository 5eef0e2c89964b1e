# snakemake ensemble --profile profiles/slurm. See docs/clusters.md.
# Each job's cores, memory, time and GPU come from the plan, and profiles/default applies too.
executor: slurm
jobs: 100
retries: 2 # each with twice the memory and time
latency-wait: 60 # a shared file system may show a job's output late
slurm-status-command: squeue # sacct needs accounting, and hangs without it
slurm-init-seconds-before-status-checks: 15
slurm-logdir: logs/slurm
