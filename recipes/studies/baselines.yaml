# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/baselines.yaml --dry-run
format: 1
title: The baselines of SemiVisBooster, side by side
recipe: food101_404
settings: {guidance: null}
axes:
  labels:
    404: {data.labels_per_class: 4}
    1,010: {data.labels_per_class: 10}
    2,020: {data.labels_per_class: 20}
variants:
  labels only: {method.name: supervised}
  Π-Model: {method.name: pi_model}
  Pseudo-Label: {method.name: pseudo_label}
  FixMatch: {method.name: fixmatch}
  FixMatch, debiased: {method.name: fixmatch, method.debias: 0.4}
  Dash: {method.name: dash}
  FlexMatch: {method.name: flexmatch}
  FreeMatch: {method.name: freematch}
  SoftMatch: {method.name: softmatch}
  SoC: {method.name: soc}
  SemiVisBooster: {guidance: on}
