# The papers' claims with a ViT-Tiny fully tuned on 21 classes of Food-101: 36 runs of 1 to 3 minutes of one core.
#     vlssl study cpu/food21 data.source=FOLDER --parallel 2
# docs/results/trainer.md has our figures.
format: 1
title: The papers' claims with a fully tuned ViT-Tiny
recipe: food101_tiny
settings: {train.report: false}
variants:
  labels only: {method.name: supervised, guidance: null}
  labels, strong augmentation: {method.name: supervised_strong, guidance: null}
  every label: {method.name: supervised, guidance: null, data.all_labels: true, train.batch_size: 20}
  FixMatch: {method.name: fixmatch, guidance: null}
  TA-FixMatch: {method.name: fixmatch, guidance: null, token_edits: on}
  FreeMatch: {guidance: null}
  with the contrastive loss: {guidance.teds_weight: 0}
  with TEDS too (SemiVisBooster): {}
  with shuffled names: {text.shuffle: true}
  SemiVisBooster without debiasing: {method.debias: 0}
  FixMatch_F: {method.name: fixmatch, method.debias: 0, teacher: on, guidance: null}
  FixMatch_F with text: {method.name: fixmatch, method.debias: 0, teacher: on, guidance.teds_weight: 0}
metrics: [pseudo_label_accuracy, text_cosine]
