"""Assets that are built once from the training texts, by the functions that `registry.PREPARATIONS` names."""
