"""One module per model kind, and the features that the kinds read."""
