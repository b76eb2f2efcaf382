# At the paper's scale: many GPU-days. We have not run it.
#     vlssl study recipes/studies/text_datasets.yaml --dry-run
format: 1
title: SemiVisBooster beyond Food-101
recipe: cifar100_200
axes:
  data:
    CIFAR-100 200: {}
    CIFAR-100 400: {recipe: cifar100_400}
    STL-10 40: {recipe: stl10_40}
    STL-10 100: {recipe: stl10_40, data.labels_per_class: 10}
    EuroSAT 20: {recipe: eurosat_20}
    EuroSAT 40: {recipe: eurosat_20, data.labels_per_class: 4}
    Semi-Aves 5,959: {recipe: semi_aves}
variants:
  labels only: {method.name: supervised, guidance: null}
  FreeMatch: {guidance: null}
  SemiVisBooster: {}
baseline: FreeMatch
