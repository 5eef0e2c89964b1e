# Emphasis in slides (AAAI-21 CAD21), on two cores. Scores are in docs/benchmarks.md.
task: words

data:
  train: [data/cad21/train-p1.txt, data/cad21/train-p2.txt]
  test: data/cad21/dev.txt

folds: 4

models:
  minilm:
    kind: transformer
    backbone: sentence-transformers/all-MiniLM-L6-v2
    frozen_layers: 2
    epochs: 3
    batch_size: 8
    learning_rate: 2.0e-4
  trees: {kind: lightgbm, leaves: 20, learning_rate: 0.03, params: {extra_trees: false}}
  stack: {kind: lightgbm, inputs: [minilm]}

ensemble: {alpha: auto}
results: results-cad21
