# Real names, descriptions, shuffled names and no text, in the setting that we searched for.
#     vlssl study cpu/fine_names  # in a folder that holds birds/ and cars/
# The first contrast is the question. docs/results/trainer.md has our figures.
format: 1
title: Class names on fine-grained data, in a searched setting
recipe: fine_cached
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
controls: false
axes:
  data:
    birds: {data.source: birds, text.descriptions: birds20}
    cars: {data.source: cars, text.descriptions: cars20}
variants:
  no text: {guidance: null}
  trained, names: {guidance.projector: trained, text.descriptions: null}
  trained, descriptions: {guidance.projector: trained}
  trained, shuffled: {guidance.projector: trained, text.descriptions: null, text.shuffle: true}
  frozen, names: {text.descriptions: null}
  frozen, descriptions: {}
  frozen, shuffled: {text.descriptions: null, text.shuffle: true}
  # The best settings without text in the same search, on the labels alone and with the pool.
  no text, tuned: {guidance: null, optimizer.lr: 3e-4}
  no text, tuned FreeMatch: {guidance: null, optimizer.lr: 3e-4, method.name: freematch}
metrics: [knn_accuracy, severity, text_correlation]
pivot: {columns: data}
contrasts:
  names less shuffled, frozen: {variant: "frozen, names - frozen, shuffled", data: mean}
  names less shuffled, frozen, by set: {variant: "frozen, names - frozen, shuffled"}
  names less shuffled, trained: {variant: "trained, names - trained, shuffled", data: mean}
  names less shuffled, trained, by set: {variant: "trained, names - trained, shuffled"}
  descriptions less names, frozen: {variant: "frozen, descriptions - frozen, names", data: mean}
  descriptions less names, frozen, by set: {variant: "frozen, descriptions - frozen, names"}
  names less no text: {variant: "frozen, names - no text", data: mean}
  names less no text, by set: {variant: "frozen, names - no text"}
  names less tuned no text: {variant: "frozen, names - no text, tuned", data: mean}
  names less tuned no text, by set: {variant: "frozen, names - no text, tuned"}
  names less tuned FreeMatch: {variant: "frozen, names - no text, tuned FreeMatch", data: mean}
  names less tuned FreeMatch, by set: {variant: "frozen, names - no text, tuned FreeMatch"}
