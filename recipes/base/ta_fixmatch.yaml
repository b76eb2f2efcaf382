# What TA-FixMatch's recipes share. The steps, the weight decay and the stage are ours: the paper gives none.
format: 1
data: {label_share: 0.1, framing: encoder, flip: true}
encoder: {name: wrn-28-8, weights: random, image_size: 32}
method: {name: fixmatch, threshold: 0.95}
token_edits: {weight: 0.65, mask_share: 0.1, mask_strength: 1.5, perturb_size: 0.1}
optimizer: {name: sgd, lr: 0.03, weight_decay: 1e-3}
train:
  steps: 204800
  warmup: 0
  batch_size: 64
  unlabelled_ratio: 5  # 320 images
  save_every: 2048
  eval_every: 4096
