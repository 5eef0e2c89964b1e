"""One module per feature, with the `FeatureExtractor` that `registry.FEATURE_EXTRACTORS` names."""
