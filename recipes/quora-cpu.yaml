# Quora Insincere Questions (Kaggle, 2018), on two cores. Scores are in docs/benchmarks.md.
task: binary
metric: [f1, auc]

data:
  train: data/quora/train.csv
  id: qid
  text: question_text
  targets: target

folds: 4

models:
  minilm:
    kind: transformer
    backbone: sentence-transformers/all-MiniLM-L6-v2
    frozen_layers: 3
    epochs: 1
    batch_size: 32
    learning_rate: 1.5e-4
  frozen: {kind: frozen, backbone: sentence-transformers/all-MiniLM-L6-v2}
  tfidf: {kind: tfidf}
  stack: {kind: lightgbm, inputs: [minilm, frozen, tfidf]}

ensemble: {alpha: auto}
results: results-quora
