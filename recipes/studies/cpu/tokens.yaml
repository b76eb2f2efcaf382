#     vlssl study recipes/studies/cpu/tokens.yaml data.source=FOLDER
base: ../tokens.yaml
recipe: eurosat_tokens
axes: {}
variants:
  labels only: {method.name: supervised, token_edits: null}
  FixMatch: {token_edits: null}
  TA-FixMatch: {}
  FreeMatch: {method.name: freematch, token_edits: null}
  PEPL: {method.name: pepl, token_edits: null}
