"""What happens while jobs run: in Snakemake's main process, and in each job's. None of it is part of a key."""
