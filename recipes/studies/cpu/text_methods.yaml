#     vlssl study recipes/studies/cpu/text_methods.yaml data.source=FOLDER
base: ../text_methods.yaml
recipe: food101_cached
axes:
  method.name: [fixmatch, flexmatch, freematch, softmatch]
