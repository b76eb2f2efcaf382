#     vlssl study recipes/studies/cpu/teds.yaml data.source=FOLDER
# docs/results.md has our figures.
base: ../teds.yaml
recipe: food101_cached
