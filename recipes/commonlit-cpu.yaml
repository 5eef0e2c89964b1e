# CommonLit summaries (Kaggle, 2023) on two cores. Scores are in docs/benchmarks.md.
task: regression
metric: mcrmse

data:
  train: data/commonlit/summaries_train.csv
  join: {file: data/commonlit/prompts_train.csv, key: prompt_id}
  id: student_id
  text: text
  context: [prompt_question]
  passage: prompt_text
  targets: [content, wording]
  group: prompt_id

folds: 4 # one prompt per fold

models:
  marks:
    kind: transformer
    backbone: sentence-transformers/all-MiniLM-L6-v2
    overlap: marks
    context: false
    frozen_layers: 3
    epochs: 1
    learning_rate: 1.0e-4
  trees: {kind: lightgbm}
  linear: {kind: linear}
  stack: {kind: lightgbm, inputs: [marks]}

ensemble: {method: ridge, alpha: 500}
results: results-commonlit
