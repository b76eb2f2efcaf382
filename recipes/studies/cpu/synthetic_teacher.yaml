#     vlssl study recipes/studies/cpu/synthetic_teacher.yaml data.source=FOLDER
base: ../synthetic_teacher.yaml
recipe: food101_cached
