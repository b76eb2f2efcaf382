# Every method on MNIST with 40 labels, from scratch: 75 runs of about half a minute of one core.
#     vlssl study cpu/all_methods data.source=FOLDER --parallel 2
# docs/results/trainer.md has our figures, and says how FOLDER was made.
format: 1
title: Every method on MNIST with 40 labels
recipe: mnist_40
settings: {train.report: false}
variants:
  labels only: {method.name: supervised}
  labels, strong augmentation: {method.name: supervised_strong}
  every label: {method.name: supervised, data.all_labels: true, train.batch_size: 64}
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
