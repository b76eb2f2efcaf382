# The method for open-set data, on six digits of MNIST. The other four make up half of the pool.
#     vlssl study cpu/open_set data.source=FOLDER --parallel 2
# docs/results/trainer.md has our figures.
format: 1
title: MNIST with outsiders in the pool
recipe: mnist_40
settings: {data.outside_classes: 4, data.outside_share: 0.5, train.report: false}
variants:
  labels only: {method.name: supervised}
  labels, strong augmentation: {method.name: supervised_strong}
  every label: {method.name: supervised, data.all_labels: true, train.batch_size: 64}
  FixMatch: {method.name: fixmatch}
  IOMatch: {method.name: iomatch}
