#     vlssl study recipes/studies/cpu/fixmatch_f.yaml data.source=FOLDER
# docs/results.md has our figures.
base: ../fixmatch_f.yaml
recipe: food101_cached
