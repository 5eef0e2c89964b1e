# Banking77 (PolyAI, CC BY 4.0): 77 intents, on two cores. Scores are in docs/benchmarks.md.
task: multiclass
metric: accuracy

data:
  train: data/banking77/train.csv
  test: data/banking77/test.csv
  text: text
  targets: category

folds: 5

models:
  minilm: {kind: frozen, backbone: sentence-transformers/all-MiniLM-L6-v2}
  mpnet: {kind: frozen, backbone: sentence-transformers/all-mpnet-base-v2}
  tfidf: {kind: tfidf}

ensemble: {alpha: auto}
results: results-banking77
