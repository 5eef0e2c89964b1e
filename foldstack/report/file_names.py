"""The names of the files in `results/`."""

METRICS_FILE = "metrics.json"
FOLDS_FILE = "folds.csv"
PREDICTIONS_FILE = "predictions.csv"
SUBMISSION_FILE = "submission.txt"
HISTORY_FILE = "history.csv"
LEADERBOARD_FILE = "leaderboard.txt"
REPORT_FILE = "report.html"
OOF_STEM, TEST_STEM = MODEL_DIRECTORIES = "oof", "test"
"""`<stem>.csv` has the ensemble's scores, and `<stem>/<model>.csv` has a model's."""

RESULT_FILES = (
    METRICS_FILE,
    FOLDS_FILE,
    f"{OOF_STEM}.csv",
    f"{TEST_STEM}.csv",
    PREDICTIONS_FILE,
    REPORT_FILE,
    SUBMISSION_FILE,
    HISTORY_FILE,
    LEADERBOARD_FILE,
)
