# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/token_tau.yaml --dry-run
format: 1
title: The confidence threshold (τ)
recipe: ta_cifar100
axes:
  method.threshold: [0.7, 0.85, 0.95, 0.99]
variants:
  FixMatch: {token_edits: null}
  TA-FixMatch: {}
