#     vlssl study recipes/studies/cpu/wrong_labels.yaml data.source=FOLDER
# Wrong pseudo-labels help only if keeping them beats dropping them. If their meaning is what helps, that
# holds for near errors and not for fixed ones, and it goes through the contrastive loss.
format: 1
title: What wrong pseudo-labels do in each loss
recipe: food101_cached
settings:
  method.name: fixmatch
  teacher: {kind: synthetic, accuracy: 0.45}
  guidance.teds_weight: 0
  history.names: false
axes:
  teacher.errors: [near, fixed]
variants:
  dropped: {teacher.wrong_labels: drop}
  kept: {}
  classification only: {teacher.wrong_labels: classification_only}
  contrastive only: {teacher.wrong_labels: contrastive_only}
  corrected: {teacher.wrong_labels: correct}
metrics: [knn_accuracy, linear_accuracy, severity, student_repeats]
pivot: {columns: teacher.errors, values: [accuracy, knn_accuracy]}
contrasts:
  kept less dropped:
    variant: kept - dropped
  in the contrastive loss, less dropped:
    variant: contrastive only - dropped
  in the contrastive loss, near less fixed:
    variant: contrastive only
    teacher.errors: near - fixed
