#     vlssl study recipes/studies/cpu/token_rho.yaml data.source=FOLDER
base: ../token_rho.yaml
recipe: eurosat_tokens
seeds: [0, 1, 2]
axes:
  token_edits.mask_share: [0, 0.05, 0.1, 0.15, 0.2]
