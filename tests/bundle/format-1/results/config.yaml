task: regression
data:
  train: train.csv
  test: test.csv
  id: student_id
  text: text
  join:
    file: prompts.csv
    key: prompt_id
  passage: prompt_text
  context:
  - prompt_question
  targets:
  - content
  - wording
  group: prompt_id
models:
  trees:
    kind: lightgbm
    rounds: 20
  linear:
    kind: linear
folds: 2
