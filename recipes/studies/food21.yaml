# The papers' claims with the real MAE ViT-B/16 fully tuned, on 21 classes of Food-101. It is sized for one GPU.
#     vlssl study food21 data.source=FOLDER --parallel 4
# We have not run it; cpu/food21 asks the same of a ViT-Tiny.
format: 1
title: The papers' claims under full tuning
recipe: food101_404
settings:
  train.steps: 2000
  train.eval_every: 500
  method.momentum: 0.999
  text.model: sentence-transformers/all-MiniLM-L6-v2
variants:
  labels only: {method.name: supervised, guidance: null}
  labels, strong augmentation: {method.name: supervised_strong, guidance: null}
  every label: {method.name: supervised, guidance: null, data.all_labels: true, train.batch_size: 64}
  FixMatch: {method.name: fixmatch, guidance: null}
  TA-FixMatch: {method.name: fixmatch, guidance: null, token_edits: on}
  FreeMatch: {guidance: null}
  with the contrastive loss: {guidance.teds_weight: 0}
  with TEDS too: {}
  with shuffled names: {text.shuffle: true}
  with token edits: {token_edits: on}
  FixMatch_F: {method.name: fixmatch, teacher: on, guidance: null}
  FixMatch_F with text: {method.name: fixmatch, teacher: on, guidance.teds_weight: 0}
metrics: [pseudo_label_accuracy]
