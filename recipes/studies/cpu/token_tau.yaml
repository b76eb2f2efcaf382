#     vlssl study recipes/studies/cpu/token_tau.yaml data.source=FOLDER
# docs/results.md has our figures.
base: ../token_tau.yaml
recipe: eurosat_tokens
