# Snakemake reads this profile by default. Keys decide what reruns, so its other rerun triggers are off. Outputs are
# renamed into place when complete, and the store has a lock that dies with its process, so neither Snakemake's
# incomplete-file check nor its own lock is needed. Both would block the run after a `kill -9`.
rerun-triggers: mtime
nolock: true
ignore-incomplete: true
keep-going: true
scheduler: greedy
quiet: [host, reason]
