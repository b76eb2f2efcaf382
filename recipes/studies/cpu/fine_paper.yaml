# The comparison of fine_names, with SemiVisBooster's own method, losses and 4 labels a class.
#     vlssl study cpu/fine_paper  # in a folder that holds birds/ and cars/
# The adapter and the optimiser are those of food101_cached, and nothing was searched for.
# docs/results/trainer.md has our figures.
format: 1
title: Class names on fine-grained data, with the paper's objective
recipe: food101_cached
settings:
  encoder: {image_size: 168, cached_views: 2}
  head.init: fitted
  method.initial_threshold: 1
  text.model: google/siglip2-base-patch16-224
  guidance.weak_rows: true
  train: {steps: 200, unlabelled_ratio: 1}
seeds: [0, 1, 2, 3, 4]
controls: false
axes:
  data:
    birds: {data.source: birds, text.descriptions: birds20}
    cars: {data.source: cars, text.descriptions: cars20}
variants:
  no text: {guidance: null}
  trained, names: {text.descriptions: null}
  trained, descriptions: {}
  trained, shuffled: {text.descriptions: null, text.shuffle: true}
  frozen, descriptions: &frozen {guidance.projector: frozen, text.centre: true}
  frozen, names: {<<: *frozen, text.descriptions: null}
  frozen, shuffled: {<<: *frozen, text.descriptions: null, text.shuffle: true}
metrics: [knn_accuracy, severity, text_correlation]
pivot: {columns: data}
contrasts:
  names less shuffled, trained: {variant: "trained, names - trained, shuffled", data: mean}
  names less shuffled, trained, by set: {variant: "trained, names - trained, shuffled"}
  names less shuffled, frozen: {variant: "frozen, names - frozen, shuffled", data: mean}
  names less shuffled, frozen, by set: {variant: "frozen, names - frozen, shuffled"}
  descriptions less names, trained: {variant: "trained, descriptions - trained, names", data: mean}
  descriptions less names, trained, by set: {variant: "trained, descriptions - trained, names"}
  names less no text: {variant: "trained, names - no text", data: mean}
  names less no text, by set: {variant: "trained, names - no text"}
