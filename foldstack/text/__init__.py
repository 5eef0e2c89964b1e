"""Tokenization, passage overlap, text statistics, word vector files and back-translation."""
