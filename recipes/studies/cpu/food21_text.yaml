# One change at a time to the text loss of food101_tiny, and token edits on FreeMatch, in runs of half the length.
#     vlssl study cpu/food21_text data.source=FOLDER --parallel 2
# docs/results/trainer.md has our figures.
format: 1
title: Other settings of the text loss, and token edits on FreeMatch
recipe: food101_tiny
settings: {train.steps: 200, train.eval_every: null, train.report: false}
variants:
  FreeMatch: {guidance: null}
  SemiVisBooster: {}
  weight 5: {guidance.weight: 5}
  temperature 0.2: {guidance.temperature: 0.2}
  temperature 0.2, shuffled names: {guidance.temperature: 0.2, text.shuffle: true}
  MiniLM's text: {text.model: sentence-transformers/all-MiniLM-L6-v2}
  FreeMatch with token edits: {guidance: null, token_edits: on}
metrics: [pseudo_label_accuracy, text_cosine, loss_contrastive, loss_plain, loss_edited]
