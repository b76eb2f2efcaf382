#     vlssl study recipes/studies/cpu/token_stages.yaml data.source=FOLDER
# docs/results.md has our figures.
base: ../token_stages.yaml
recipe: eurosat_tokens
axes: {}
