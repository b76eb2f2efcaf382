#     vlssl study recipes/studies/cpu/token_lambda.yaml data.source=FOLDER
base: ../token_lambda.yaml
recipe: eurosat_tokens
