# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/tokens.yaml --dry-run
format: 1
title: TA-FixMatch against FixMatch
recipe: ta_cifar100
seeds: [0, 1, 2, 3, 4]
settings: {token_edits.log_gradients: true}
axes:
  data:
    CIFAR-100: {}
    CIFAR-10: {recipe: ta_cifar10}
    STL-10: {recipe: ta_stl10}
    CUB: {recipe: ta_cub}
    NABirds: {recipe: ta_nabirds}
    Cars: {recipe: ta_cars}
  data.label_share: [0.01, 0.05, 0.1]
variants:
  labels only: {method.name: supervised, token_edits: null}
  FixMatch: {token_edits: null}
  TA-FixMatch: {}
baseline: FixMatch
metrics:
  - gradient_plain
  - gradient_edited
  - edit_size
  - masked_gradient_plain
  - masked_gradient_edited
  - masked_gradient_original
figures: [confusion, tokens]
