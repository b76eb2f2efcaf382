#     vlssl study recipes/studies/cpu/text_wording.yaml data.source=FOLDER
# docs/results.md has our figures.
base: ../text_wording.yaml
recipe: food101_cached
