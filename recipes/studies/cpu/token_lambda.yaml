#     vlssl study recipes/studies/cpu/token_lambda.yaml data.source=FOLDER
# docs/results.md has our figures.
base: ../token_lambda.yaml
recipe: eurosat_tokens
