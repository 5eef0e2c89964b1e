"""Turns a config into jobs."""
