# Compares the `overlap` and `passage` settings with MiniLM on CommonLit, on one held-out prompt.
# docs/benchmarks.md has the scores and the command that writes the sample. Remove only_folds to run all four prompts.
task: regression

data:
  train: commonlit-sample.csv
  join: {file: data/commonlit/prompts_train.csv, key: prompt_id}
  id: student_id
  text: text
  passage: prompt_text
  targets: [content, wording]
  group: prompt_id

folds: 4

translations:
  de:
    forward: {model: google-t5/t5-small, prompt: "translate English to German: "}
    backward: {model: google/flan-t5-small, prompt: "translate German to English: "}
    beams: 1
    sample: 400

models:
  plain:
    kind: transformer
    backbone: sentence-transformers/all-MiniLM-L6-v2
    context: false
    frozen_layers: 3
    epochs: 1
    batch_size: 8
    learning_rate: 1.0e-4
    only_folds: [1]
  marks: {like: plain, overlap: marks}
  appended: {like: plain, sweep: {overlap: [words, ngrams, phrases, keyphrases]}}
  shared: {like: plain, passage: shared}
  concat: {like: plain, passage: concat, max_length: 256}
  trees: {kind: lightgbm, only_folds: [1]}
  student: {like: marks, pseudo: {rows: de, teachers: [marks, trees]}}

deploy: marks # No model covers every fold, so there is no ensemble to bundle.
results: results-commonlit-methods
