#     vlssl study recipes/studies/cpu/text_supervised.yaml data.source=FOLDER
base: ../text_supervised.yaml
recipe: food101_cached
