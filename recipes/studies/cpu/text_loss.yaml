#     vlssl study recipes/studies/cpu/text_loss.yaml data.source=FOLDER
base: ../text_loss.yaml
recipe: food101_cached
