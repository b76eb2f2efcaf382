#     vlssl study recipes/studies/cpu/error_rank.yaml data.source=FOLDER
# Every error of a class goes to the class whose name has one rank of nearness. It needs 17 classes or more.
format: 1
title: Wrong pseudo-labels, from the nearest name outwards
recipe: food101_cached
settings:
  method.name: fixmatch
  teacher: {kind: synthetic, accuracy: 0.7, errors: ranked}
axes:
  teacher.rank: [1, 2, 4, 8, 16]
variants:
  FixMatch_F: {guidance: null}
  FixMatch_F + contrastive: {guidance.teds_weight: 0}
metrics: [knn_accuracy, linear_accuracy]
pivot: {columns: teacher.rank}
contrasts:
  gain from text, nearest less farthest:
    variant: FixMatch_F + contrastive - FixMatch_F
    teacher.rank: 1 - 16
