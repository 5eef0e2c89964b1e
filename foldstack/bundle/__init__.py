"""Bundles: a trained ensemble as one self-contained directory, and prediction with it."""
