#     vlssl study recipes/studies/cpu/text_tuned.yaml data.source=FOLDER
format: 1
title: Text guidance, end to end
recipe: eurosat_cpu
seeds: [0, 1, 2, 3, 4]
settings: {token_edits: null}
variants:
  labels only: {method.name: supervised, guidance: null}
  FreeMatch: {guidance: null}
  with guidance: {}
  with shuffled names: {text.shuffle: true}
baseline: FreeMatch
