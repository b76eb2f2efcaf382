#     vlssl study recipes/studies/cpu/eurosat.yaml data.source=FOLDER
format: 1
title: Guidance and token edits on EuroSAT
recipe: eurosat_cpu
variants:
  labels only: {method.name: supervised, guidance: null, token_edits: null}
  FreeMatch: {guidance: null, token_edits: null}
  with guidance: {token_edits: null}
  with edits: {guidance: null}
  with both: {}
