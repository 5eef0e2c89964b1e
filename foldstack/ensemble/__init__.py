"""Out-of-fold merging and blend weights."""
