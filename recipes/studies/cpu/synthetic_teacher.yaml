#     vlssl study recipes/studies/cpu/synthetic_teacher.yaml data.source=FOLDER
# docs/results.md has our figures.
base: ../synthetic_teacher.yaml
recipe: food101_cached
