"""Metrics, and the decision rules that map scores to labels."""
