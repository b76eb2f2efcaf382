#     vlssl study recipes/studies/cpu/text_supervised.yaml data.source=FOLDER
# docs/results.md has our figures.
base: ../text_supervised.yaml
recipe: food101_cached
