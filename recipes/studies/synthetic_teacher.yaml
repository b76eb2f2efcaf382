# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/synthetic_teacher.yaml --dry-run
# SemiVisBooster says that, with text, wrong pseudo-labels help when they are close in meaning. If so, the
# first contrast is above zero. The others ask whether meaning, and not appearance, is what counts.
format: 1
title: Wrong pseudo-labels from a synthetic teacher
recipe: food101_404
settings: {method.name: fixmatch, teacher.kind: synthetic, history.names: false}
axes:
  teacher.errors: [near, visual, fixed, far, any]
  teacher.accuracy: [0.2, 0.45, 0.7, 0.9]
variants:
  FixMatch_F: {guidance: null}
  FixMatch_F + contrastive: {guidance.teds_weight: 0}
metrics: [knn_accuracy, linear_accuracy, severity, student_repeats]
pivot: {rows: [teacher.errors, variant], columns: teacher.accuracy}
contrasts:
  gain from text, near less fixed:
    variant: FixMatch_F + contrastive - FixMatch_F
    teacher.errors: near - fixed
    teacher.accuracy: mean
  gain from text, near less fixed, by accuracy:
    variant: FixMatch_F + contrastive - FixMatch_F
    teacher.errors: near - fixed
  gain from text, near less far:
    variant: FixMatch_F + contrastive - FixMatch_F
    teacher.errors: near - far
    teacher.accuracy: mean
  gain from text, near less visual:
    variant: FixMatch_F + contrastive - FixMatch_F
    teacher.errors: near - visual
    teacher.accuracy: mean
