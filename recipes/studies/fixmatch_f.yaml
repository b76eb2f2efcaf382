# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/fixmatch_f.yaml --dry-run
format: 1
title: Wrong pseudo-labels from a frozen supervised teacher
recipe: food101_404_fixmatch_f
settings: {method.name: fixmatch, method.threshold: 0.95}
axes:
  labels:
    404: {data.labels_per_class: 4}
    1,010: {data.labels_per_class: 10}
variants:
  labels only: {method.name: supervised, guidance: null, teacher: null}
  FixMatch_F: {teacher.kind: supervised, guidance: null}
  FixMatch_F + contrastive: {teacher.kind: supervised, guidance.teds_weight: 0}
baseline: FixMatch_F
metrics: [pseudo_label_accuracy]
