# Quora Insincere Questions (Kaggle, 2018) with BERT and a BiLSTM. Requires a GPU and the competition's word vectors.
task: binary
metric: [f1, auc]

data:
  train: data/quora/train.csv
  id: qid
  text: question_text
  targets: target

folds: 5

models:
  bert:
    kind: transformer
    backbone: google-bert/bert-base-uncased
    pooling: cls
    max_length: 128
    epochs: 3
    batch_size: 32
    learning_rate: 2.0e-5
    layer_decay: 0.95
    schedule: slanted_triangular
    dropout: 0.1
  adapted: {like: bert, pretraining: {epochs: 1, batch_size: 32}}
  lstm:
    kind: bilstm
    vectors: [data/quora/glove.840B.300d.txt, data/quora/paragram_300_sl999.txt]
    vector_weights: [0.7, 0.3]
    seeds: [0, 1, 2]
  tfidf: {kind: tfidf}
  stack: {kind: lightgbm, inputs: [bert, adapted, lstm, tfidf]}

ensemble: {alpha: auto}
results: results-quora
