#     vlssl study recipes/studies/cpu/text_wording.yaml data.source=FOLDER
base: ../text_wording.yaml
recipe: food101_cached
