# The example: synthetic summaries of four short passages, scored for content and wording (see example/README.md).
# Every setting is in docs/settings.md.
task: regression

data:
  train: example/summaries.csv
  test: example/new_summaries.csv # predicted, and scored too as it has the targets
  join: {file: example/prompts.csv, key: prompt_id}
  id: student_id
  text: text
  context: [prompt_question] # read by the encoder with the text
  passage: prompt_text # what the text is about
  targets: [content, wording]
  group: prompt_id # a passage never spans folds, so the score is one for new passages

folds: 3
seeds: [0]

translations:
  de: # small models, to keep the example short; `zh: {}` gives Helsinki-NLP's English-Chinese pair
    forward: {model: google-t5/t5-small, prompt: "translate English to German: "}
    backward: {model: google/flan-t5-small, prompt: "translate German to English: "}
    beams: 1

models:
  marks: # each token gets the length of its longest match in the passage
    kind: transformer
    backbone: sentence-transformers/all-MiniLM-L6-v2
    overlap: marks
    frozen_layers: 4 # computed once, for all folds and epochs
    epochs: 3
    batch_size: 8
    learning_rate: 2.0e-4
  trees: {kind: lightgbm} # on text and overlap statistics
  student: # also learns from back-translated rows, labelled by its own fold's teachers
    like: marks
    epochs: 2
    pseudo: {rows: de, teachers: [marks, trees]}
  stack: {kind: lightgbm, inputs: [marks, student]}

ensemble: {method: ridge, alpha: 500}
