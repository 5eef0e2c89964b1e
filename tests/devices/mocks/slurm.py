"""SLURM's commands, for jobs that never run. MOCK_JOB_STATES lists the state of each job, in order of submission.

Each is a pair: what `sacct` shows, and what `squeue` shows.
"""

import json
import os
import sys
from pathlib import Path

command, arguments = Path(sys.argv[0]).name, sys.argv[1:]
submissions = Path(sys.argv[0]).with_name("submissions.log")
job_count = len(submissions.read_text().splitlines()) if submissions.exists() else 0
jobs = list(enumerate(json.loads(os.environ["MOCK_JOB_STATES"])[:job_count], 101))
options = dict(argument.split("=", 1) for argument in arguments if "=" in argument)

if command == "sbatch":
    with submissions.open("a") as file:
        print(arguments[arguments.index("--comment") + 1], file=file)
    print(101 + job_count)
elif command == "scontrol":
    print("MinJobAge               = 300 sec")
elif command == "sinfo":
    print("main*")
elif command == "sacct" and options.get("--format") == "JobIdRaw,State":
    for job_id, (state, _) in jobs:
        print(f"{job_id}|{state}")
elif command == "squeue":
    for job_id, (_, state) in jobs:
        if options["--states"] == "all" or state in options["--states"].split(","):
            print(options["--format"].replace("%i", str(job_id)).replace("%A", str(job_id)).replace("%T", state))
