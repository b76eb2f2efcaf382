# The methods for long-tailed data, on MNIST with 40 labels of the first digit and 2 of the last.
#     vlssl study cpu/long_tail data.source=FOLDER --parallel 2
# docs/results/trainer.md has our figures.
format: 1
title: MNIST with a long tail
recipe: mnist_40
settings:
  data.labels_per_class: 40
  data.label_imbalance: 20
  data.pool_imbalance: same
  train.report: false
score: balanced_accuracy
variants:
  labels only: {method.name: supervised}
  labels, strong augmentation: {method.name: supervised_strong}
  every label: {method.name: supervised, data.all_labels: true, train.batch_size: 64}
  FixMatch: {method.name: fixmatch}
  DebiasPL: {method.name: fixmatch, method.debias: 0.4}
  ABC: {method.name: abc}
  DARP: {method.name: darp}
