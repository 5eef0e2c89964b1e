"""Maps the names of model kinds, features and preparations to their implementations, without importing them.

Bundles store the keys of `MODEL_CLASSES` and `FEATURE_EXTRACTORS`, so those must not change. The values are
`module:attribute` references for `pkgutil.resolve_name`.
"""

MODEL_CLASSES = frozendict(
    bilstm="foldstack.models.bilstm:BiLSTMModel",
    frozen="foldstack.models.frozen:FrozenModel",
    lightgbm="foldstack.models.lightgbm:LightGBMModel",
    linear="foldstack.models.linear:LinearModel",
    tfidf="foldstack.models.tfidf:TfidfModel",
    transformer="foldstack.models.transformer:TransformerModel",
)
FEATURE_EXTRACTORS = frozendict(
    embedding="foldstack.models.features.embedding:EmbeddingExtractor",
    ngrams="foldstack.models.features.ngrams:NgramExtractor",
    overlap="foldstack.models.features.overlap:OverlapExtractor",
    states="foldstack.models.features.states:HiddenStateExtractor",
    statistics="foldstack.models.features.statistics:StatisticsExtractor",
    tokens="foldstack.models.features.tokens:TokenExtractor",
    word_ids="foldstack.models.features.word_ids:WordIdExtractor",
    words="foldstack.models.features.words:WordFeatureExtractor",
)
PREPARATIONS = frozendict(
    pretrain="foldstack.models.preparations.pretrain:pretrain_backbone",
    vectors="foldstack.models.preparations.vectors:merge_word_vectors",
)


def list_model_modules(kind: str) -> tuple[str, ...]:
    """Return the module that implements `kind`, or nothing for a plugin, whose reference covers its code."""
    return (MODEL_CLASSES[kind].partition(":")[0],) if kind in MODEL_CLASSES else ()


def get_feature_module(name: str) -> str:
    """Return the dotted name of the module that implements the feature `name`, for a job's code digest."""
    return FEATURE_EXTRACTORS[name].partition(":")[0]


def get_preparation_module(name: str) -> str:
    return PREPARATIONS[name].partition(":")[0]
