"""The contents of the results directory: prediction tables, metrics, history, leaderboard and HTML report."""
