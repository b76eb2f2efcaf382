# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/synthetic_teacher.yaml --dry-run
format: 1
title: Wrong pseudo-labels from a synthetic teacher
recipe: food101_404
settings: {method.name: fixmatch, teacher.kind: synthetic}
axes:
  teacher.errors: [near, fixed, any]
  teacher.accuracy: [0.2, 0.45, 0.7, 0.9]
variants:
  FixMatch_F: {guidance: null}
  FixMatch_F + contrastive: {guidance.teds_weight: 0}
