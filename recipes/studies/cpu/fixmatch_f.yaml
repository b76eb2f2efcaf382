#     vlssl study recipes/studies/cpu/fixmatch_f.yaml data.source=FOLDER
base: ../fixmatch_f.yaml
recipe: food101_cached
