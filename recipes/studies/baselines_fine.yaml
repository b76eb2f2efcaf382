# At the paper's scale: many GPU-days. We have not run it.
#     vlssl study recipes/studies/baselines_fine.yaml --dry-run
format: 1
title: The baselines of TA-FixMatch, side by side
recipe: ta_cub
seeds: [0, 1, 2, 3, 4]
settings: {token_edits: null}
axes:
  data:
    CUB: {recipe: ta_cub}
    NABirds: {recipe: ta_nabirds}
    Cars: {recipe: ta_cars}
  data.label_share: [0.01, 0.05, 0.1]
variants:
  labels only: {method.name: supervised}
  Π-Model: {method.name: pi_model}
  Pseudo-Label: {method.name: pseudo_label}
  FixMatch: {}
  FlexMatch: {method.name: flexmatch}
  PEPL: {method.name: pepl}
  TA-FixMatch: {token_edits: on}
