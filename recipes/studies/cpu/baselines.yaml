#     vlssl study recipes/studies/cpu/baselines.yaml data.source=FOLDER
base: ../baselines.yaml
recipe: food101_cached
axes:
  labels:
    404: {data.labels_per_class: 4}
    1,010: {data.labels_per_class: 10}
