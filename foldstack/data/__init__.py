"""Readers and writers for tables and word files, row selections, and fold assignment."""
