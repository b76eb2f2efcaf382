# The text-aligned recipe on the seeds and labels of the study food21: 3 runs of 6 minutes of one core.
#     vlssl study cpu/food21_aligned data.source=FOLDER
# docs/results/trainer.md has our figures.
format: 1
title: A text-aligned ViT-Tiny
recipe: food101_aligned
settings: {train.eval_every: null, train.report: false}
variants:
  text-aligned: {}
metrics: [pseudo_label_accuracy]
