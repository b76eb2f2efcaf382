# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/text_supervised.yaml --dry-run
format: 1
title: The contrastive loss on the labels alone
recipe: food101_404
settings: {method.name: supervised}
axes:
  labels:
    404: {data.labels_per_class: 4}
    1,010: {data.labels_per_class: 10}
variants:
  labels only: {guidance: null}
  with contrastive: {guidance.teds_weight: 0}
