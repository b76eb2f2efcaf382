# The headline comparison of cpu/food21 over two more seeds. It reuses that study's runs.
#     vlssl study cpu/food21_gain data.source=FOLDER --parallel 2
# docs/results/trainer.md has our figures.
base: food21.yaml
title: SemiVisBooster against the labels alone, over five seeds
seeds: [0, 1, 2, 3, 4]
controls: false
variants:
  labels only: {method.name: supervised, guidance: null}
  labels, strong augmentation: {method.name: supervised_strong, guidance: null}
  SemiVisBooster: {}
metrics: []
