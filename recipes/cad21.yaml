# Emphasis in slides (AAAI-21 CAD21) with the models of the second-placed solution. Requires a GPU.
task: words

data:
  train: [data/cad21/train-p1.txt, data/cad21/train-p2.txt]
  test: data/cad21/dev.txt # test.txt for a submission, which is written as submission.txt

folds: 5

models:
  scibert:
    kind: transformer
    backbone: allenai/scibert_scivocab_cased
    epochs: 4
    batch_size: 8
    learning_rate: 3.0e-5
    dropout: 0.1
    fgm: 1.0
  bert: {like: scibert, backbone: google-bert/bert-large-cased, learning_rate: 2.0e-5}
  ernie: {like: bert, backbone: nghuyong/ernie-2.0-large-en}
  student: {like: scibert, pseudo: {rows: test, teachers: [scibert, bert, ernie]}}
  trees: {kind: lightgbm}

ensemble: {method: mean}
results: results-cad21
