"""The input encoding that the `lightgbm` and `linear` kinds share."""
