# What SemiVisBooster's recipes share (Zhang, Li, Gao and Marsic, ICCV 2025), as its authors' code sets it.
format: 1
data: {framing: encoder, flip: true}
method: {name: freematch, initial_threshold: 1.0, fairness_weight: 0.001}
text: {model: openai/clip-vit-base-patch32}
guidance: {weight: 1.0, teds_weight: 0.01, temperature: 0.07, weak_rows: true}
optimizer: {name: adamw, weight_decay: 5e-4}
train:
  steps: 204800
  warmup: 0.025  # 5,120 steps
  batch_size: 32
  save_every: 2048
  eval_every: 4096
