# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/text_loss.yaml --dry-run
format: 1
title: The class-aware loss against its alternatives
recipe: food101_404
variants:
  class-aware: {}
  symmetric: {guidance.loss: symmetric}
  all classes: {guidance.loss: all_classes}
  no guidance: {guidance: null}
