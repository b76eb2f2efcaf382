# The text-aligned recipe without each of its parts, at a quarter of its length: 15 runs of 2 minutes of one core.
#     vlssl study cpu/food21_aligned_parts data.source=FOLDER --parallel 2
# docs/results/trainer.md has our figures.
format: 1
title: What each part of food101_aligned gives
recipe: food101_aligned
settings: {train.steps: 100, train.eval_every: null, train.report: false}
variants:
  text-aligned: {}
  without the soft labels: {distillation: null}
  without the embedding term: {alignment: null}
  with a linear head: {head.kind: linear}
  with shuffled names in the head: {text.shuffle: true}
