# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/token_rho.yaml --dry-run
format: 1
title: The share of tokens that is masked (ρ)
recipe: ta_cifar100
seeds: [0, 1, 2, 3, 4]
axes:
  data: {CIFAR-100: {}, CUB: {recipe: ta_cub}, NABirds: {recipe: ta_nabirds}}
  data.label_share: [0.01, 0.05, 0.1]
  token_edits.mask_share: [0, 0.05, 0.1, 0.15, 0.2]
variants:
  FixMatch: {token_edits: null}
  TA-FixMatch: {}
