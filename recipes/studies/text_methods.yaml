# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/text_methods.yaml --dry-run
format: 1
title: Each base method with and without text guidance
recipe: food101_404
axes:
  labels:
    404: {data.labels_per_class: 4}
    1,010: {data.labels_per_class: 10}
    2,020: {data.labels_per_class: 20}
  method.name: [fixmatch, flexmatch, freematch, softmatch]
variants:
  alone: {guidance: null}
  with guidance: {}
