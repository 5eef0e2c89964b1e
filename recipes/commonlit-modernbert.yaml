# CommonLit summaries (Kaggle, 2023): commonlit.yaml on RoBERTa-base and ModernBERT-base. Requires a GPU.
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
seeds: [0, 1]

translations:
  zh:
    forward: {model: Helsinki-NLP/opus-mt-en-zh, target: cmn_Hans}
    backward: Helsinki-NLP/opus-mt-zh-en

models:
  phrases:
    kind: transformer
    backbone: answerdotai/ModernBERT-base
    overlap: phrases
    pooling: [gem, attention]
    epochs: 2
    batch_size: 16
    learning_rate: 5.0e-5
    layer_decay: 0.95
    max_length: 512
  words: {like: phrases, overlap: words}
  ngrams: {like: phrases, overlap: ngrams}
  keyphrases: {like: phrases, overlap: keyphrases}
  marks: {like: phrases, backbone: FacebookAI/roberta-base, overlap: marks, max_length: null, learning_rate: 2.0e-5}
  passage: # Reads each summary with its whole passage, in one window: at most 1,825 tokens in the training data.
    like: phrases
    overlap: marks
    passage: concat
    max_length: 2048
    batch_size: 8
    accumulation: 2
  student: {like: phrases, seeds: [0], pseudo: {rows: zh, teachers: [phrases, marks]}}
  trees: {kind: lightgbm}
  linear: {kind: linear}
  stack: {kind: lightgbm, inputs: [phrases, words, ngrams, keyphrases, marks, passage, student]}

ensemble: {method: ridge, alpha: 500}
results: results-commonlit-modernbert
