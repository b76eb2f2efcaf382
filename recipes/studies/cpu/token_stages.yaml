#     vlssl study recipes/studies/cpu/token_stages.yaml data.source=FOLDER
base: ../token_stages.yaml
recipe: eurosat_tokens
axes: {}
