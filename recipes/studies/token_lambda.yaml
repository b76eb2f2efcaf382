# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/token_lambda.yaml --dry-run
format: 1
title: The weight of the edited path (λ)
recipe: ta_cifar100
axes:
  token_edits.weight: [0.2, 0.4, 0.65, 0.8, 1]
variants:
  FixMatch: {token_edits: null}
  TA-FixMatch: {}
