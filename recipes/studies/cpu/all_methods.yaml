# Every method, with and without text, on three tasks: 414 runs of a few seconds each.
#     vlssl study cpu/all_methods
# docs/results.md has our figures.
format: 1
title: All methods on the digits
recipe: digits_small
settings: {train.steps: 150, train.report: false}
score: balanced_accuracy
axes:
  task:
    balanced: {}
    long tail: {data.labels_per_class: 20, data.label_imbalance: 10, data.pool_imbalance: same}
    open set: {data.outside_classes: 4, data.outside_share: 0.5}
  text:
    without: {guidance: null}
    with: {}
axis_baseline: {text: without}
variants:
  labels only: {method.name: supervised}
  Π-Model: {method.name: pi_model}
  Pseudo-Label: {method.name: pseudo_label}
  Mean Teacher: {method.name: mean_teacher}
  VAT: {method.name: vat}
  MixMatch: {method.name: mixmatch}
  ReMixMatch: {method.name: remixmatch}
  UDA: {method.name: uda}
  FixMatch: {method.name: fixmatch}
  Dash: {method.name: dash}
  FlexMatch: {method.name: flexmatch}
  AdaMatch: {method.name: adamatch}
  DeFixMatch: {method.name: defixmatch}
  FreeMatch: {method.name: freematch}
  SoftMatch: {method.name: softmatch}
  CoMatch: {method.name: comatch}
  SimMatch: {method.name: simmatch}
  SoC: {method.name: soc}
  PEPL: {method.name: pepl}
  DebiasPL: {method.name: fixmatch, method.debias: 0.4}
  ABC: {method.name: abc}
  DARP: {method.name: darp}
  IOMatch: {method.name: iomatch}
