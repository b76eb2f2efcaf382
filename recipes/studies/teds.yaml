# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/teds.yaml --dry-run
format: 1
title: TEDS
recipe: food101_404
axes:
  labels:
    404: {data.labels_per_class: 4}
    1,010: {data.labels_per_class: 10}
    2,020: {data.labels_per_class: 20}
variants:
  without TEDS: {guidance.teds_weight: 0}
  with TEDS: {}
metrics: [text_cosine]
figures: [similarity]
