#     vlssl study recipes/studies/cpu/text_loss.yaml data.source=FOLDER
# docs/results.md has our figures.
base: ../text_loss.yaml
recipe: food101_cached
