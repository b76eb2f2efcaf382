# Every trial behind the settings of food101_tiny, on held-out training images and a seed that no other study uses.
#     python -m benchmarks.data.validation_folder FOLDER SPLIT
#     vlssl study cpu/food21_settings data.source=SPLIT --parallel 2
# docs/results/trainer.md has our figures.
format: 1
title: Settings for food101_tiny and its controls
recipe: food101_tiny
settings: {train.eval_every: 200, train.report: false}
seeds: [100]
controls: false
variants:
  labels only: &labels {method.name: supervised, guidance: null}
  labels only, lr 5e-5: {<<: *labels, optimizer.lr: 5e-5}
  labels only, lr 4e-4: {<<: *labels, optimizer.lr: 4e-4}
  labels only, drop path, no clipping: {<<: *labels, encoder.drop_path: 0.1, optimizer.clip: null}
  labels only, 160 px, lr 1e-4, drop path, no clipping:
    <<: *labels
    encoder: {image_size: 160, drop_path: 0.1}
    optimizer: {lr: 1e-4, clip: null}

  strong augmentation: &strong {method.name: supervised_strong, guidance: null}
  strong augmentation, lr 5e-5: {<<: *strong, optimizer.lr: 5e-5}
  strong augmentation, lr 4e-4: {<<: *strong, optimizer.lr: 4e-4}
  strong augmentation, batch 10: {<<: *strong, train.batch_size: 10}

  FreeMatch: {guidance: null, data.framing: encoder}
  FreeMatch, lr 5e-5, no clipping:
    guidance: null
    method: {initial_threshold: 1, fairness_weight: 0.001}
    optimizer: {lr: 5e-5, head_lr: 1e-4, clip: null}
  FreeMatch, no debiasing, drop path, no clipping: &first
    guidance: null
    method: {initial_threshold: 1, fairness_weight: 0.001, debias: 0}
    encoder: {drop_path: 0.1}
    optimizer: {clip: null}
  the same, lr 5e-5, layer decay 0.9:
    <<: *first
    optimizer: {lr: 5e-5, head_lr: 1e-4, layer_decay: 0.9, clip: null}
  the same, 160 px, lr 1e-4:
    <<: *first
    encoder: {image_size: 160, drop_path: 0.1}
    optimizer: {lr: 1e-4, clip: null}

  SemiVisBooster: {method.initial_threshold: 1}
  SemiVisBooster, lr 4e-4: {method.initial_threshold: 1, optimizer.lr: 4e-4}
  SemiVisBooster, no debiasing: {method: {initial_threshold: 1, debias: 0}}
  SemiVisBooster, no debiasing, lr 5e-5, no clipping:
    method: {initial_threshold: 1, debias: 0}
    optimizer: {lr: 5e-5, head_lr: 1e-4, clip: null}
