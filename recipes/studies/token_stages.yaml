# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/token_stages.yaml --dry-run
format: 1
title: TA-FixMatch with each stage left out
recipe: ta_cifar100
seeds: [0, 1, 2, 3, 4]
axes:
  data: {CIFAR-100: {}, CUB: {recipe: ta_cub}}
  data.label_share: [0.01, 0.05, 0.1]
variants:
  TA-FixMatch: {}
  no masking: {token_edits.mask_share: 0}
  no perturbation: {token_edits.perturb_size: 0}
  no shuffle: {token_edits.shuffle_window: 0}
  no injection: {token_edits.inject_share: 0}
  masking only: {token_edits: {perturb_size: 0, shuffle_window: 0, inject_share: 0}}
  FixMatch: {token_edits: null}
