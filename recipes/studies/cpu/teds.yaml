#     vlssl study recipes/studies/cpu/teds.yaml data.source=FOLDER
base: ../teds.yaml
recipe: food101_cached
