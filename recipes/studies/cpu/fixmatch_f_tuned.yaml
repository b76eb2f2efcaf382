#     vlssl study recipes/studies/cpu/fixmatch_f_tuned.yaml data.source=FOLDER
base: ../fixmatch_f.yaml
title: Wrong pseudo-labels from a frozen supervised teacher, end to end
recipe: eurosat_cpu
seeds: [0, 1, 2, 3, 4]
settings: {method.name: fixmatch, token_edits: null}
axes: {}
