#     vlssl study recipes/studies/cpu/token_tau.yaml data.source=FOLDER
base: ../token_tau.yaml
recipe: eurosat_tokens
