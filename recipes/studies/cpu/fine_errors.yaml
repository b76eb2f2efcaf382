# Does text gain more when a teacher's errors are near in meaning? If so, the first two contrasts are above zero.
#     vlssl study cpu/fine_errors  # in a folder that holds birds/ and cars/
# The teacher reads the hidden labels. docs/results/trainer.md has our figures.
format: 1
title: Near and fixed errors on fine-grained data
recipe: fine_cached
settings:
  method.name: fixmatch
  teacher: {kind: synthetic, accuracy: 0.45}
  train: {steps: 150, unlabelled_ratio: 1}
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
controls: false
axes:
  data.source: [birds, cars]
  teacher.errors: [near, fixed]
variants:
  no text: {guidance: null}
  paper's loss:
    guidance: {projector: trained, loss: class_aware, weight: 1, temperature: 0.07, teds_weight: 0}
    text.centre: false
  frozen, names: {}
  frozen, shuffled: {text.shuffle: true}
  frozen, errors dropped: {teacher.wrong_labels: drop}
metrics: [knn_accuracy, linear_accuracy, severity]
pivot: {columns: [data.source, teacher.errors]}
contrasts:
  gain from the paper's loss, near less fixed:
    {variant: paper's loss - no text, teacher.errors: near - fixed, data.source: mean}
  gain from frozen names, near less fixed:
    {variant: "frozen, names - no text", teacher.errors: near - fixed, data.source: mean}
  gain from the paper's loss, near less fixed, by set:
    {variant: paper's loss - no text, teacher.errors: near - fixed}
  gain from frozen names, near less fixed, by set:
    {variant: "frozen, names - no text", teacher.errors: near - fixed}
  names less shuffled, near less fixed:
    {variant: "frozen, names - frozen, shuffled", teacher.errors: near - fixed, data.source: mean}
  without text, near less fixed:
    {variant: no text, teacher.errors: near - fixed, data.source: mean}
  kept less dropped:
    {variant: "frozen, names - frozen, errors dropped", data.source: mean}
