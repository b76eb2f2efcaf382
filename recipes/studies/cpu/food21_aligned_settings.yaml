# Every trial behind the settings of food101_aligned, on held-out training images and a seed that no other study
# uses. A trial is one pass over the pool, and takes 2 minutes of one core.
#     python -m benchmarks.data.validation_folder FOLDER SPLIT
#     vlssl study cpu/food21_aligned_settings data.source=SPLIT --parallel 2
# docs/results/trainer.md has our figures.
format: 1
title: Settings for food101_aligned
recipe: food101_aligned
settings: {train.steps: 128, train.eval_every: null, train.report: false}
seeds: [101]
controls: false
variants:
  the recipe: {}
  lr 4e-4, layer decay 0.85: {optimizer: {lr: 4e-4, layer_decay: 0.85}}
  lr 4e-4, layer decay 0.95: {optimizer: {lr: 4e-4, layer_decay: 0.95}}
  lr 4e-4, layer decay 0.85, alignment 64, faster head:
    alignment.weight: 64
    optimizer: {lr: 4e-4, head_lr: 3e-3, layer_decay: 0.85}
  lr 2e-4, layer decay 0.85, head from the probe:
    head.init: probe
    optimizer: {lr: 2e-4, head_lr: 5e-4, layer_decay: 0.85}

  # These have an alignment weight of 8, and soft labels with a weight and a temperature of 1.
  first loss, AdamW: &first
    distillation: {weight: 1, temperature: 1}
    alignment.weight: 8
    optimizer: {name: adamw, lr: 3e-4, head_lr: 3e-4}
  first loss, AdamW, layer decay 0.85, head from the probe:
    <<: *first
    head.init: probe
    optimizer: {name: adamw, lr: 3e-4, layer_decay: 0.85}
  first loss, lr 5e-4, layer decay 0.85, head from the probe:
    <<: *first
    head.init: probe
    optimizer: {lr: 5e-4, layer_decay: 0.85}
  first loss, lr 2e-4, layer decay 0.85, head from the probe:
    <<: *first
    head.init: probe
    optimizer: {lr: 2e-4, head_lr: 5e-4, layer_decay: 0.85}
