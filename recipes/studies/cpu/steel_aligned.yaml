# The text-aligned recipe on six kinds of defect in steel, whose names mislead SigLIP2. It has a quarter of
# the recipe's length: 9 runs of up to 2 minutes of one core.
#     vlssl study cpu/steel_aligned data.source=FOLDER --parallel 2
# docs/results/trainer.md has our figures.
format: 1
title: A text-aligned ViT-Tiny where the names mislead
recipe: food101_aligned
settings: {train.steps: 100, train.eval_every: null, train.report: false}
controls: false
variants:
  labels only: &labels {distillation: null, alignment: null, head.kind: linear, train.labelled_weight: 1}
  labels only, with the optimiser of food101_tiny:
    <<: *labels
    optimizer: {name: adamw, lr: 2e-4, head_lr: 3e-4, layer_decay: 0.75}
  text-aligned: {}
metrics: [pseudo_label_accuracy]
