# food101_404 with TA-FixMatch's edits of the patch tokens.
#     accelerate launch -m vlssl.train recipes/food101_404_edits.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: not measured.
base: food101_404.yaml
token_edits: {weight: 0.65}
