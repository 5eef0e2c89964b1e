"""Prediction tasks: their units, outputs and labels."""
