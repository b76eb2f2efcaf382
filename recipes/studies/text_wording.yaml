# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/text_wording.yaml --dry-run
format: 1
title: Does the meaning of the text matter?
recipe: food101_404
variants:
  names: {}
  descriptions: {text.descriptions: food101}
  shuffled names: {text.shuffle: true}
  no guidance: {guidance: null}
