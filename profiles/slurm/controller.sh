#!/bin/sh
# Runs the controller as a job, for clusters that terminate long processes on their login nodes:
#
#   sbatch profiles/slurm/controller.sh snakemake ensemble --profile profiles/slurm
#
# Shortly before its time limit it receives SIGINT, and cancels its jobs. Submit it again to resume.
#
#SBATCH --job-name=foldstack
#SBATCH --output=foldstack-%j.log
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=24:00:00
#SBATCH --signal=B:INT@120
exec "$@"
