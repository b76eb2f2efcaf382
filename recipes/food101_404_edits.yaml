# food101_404 with TA-FixMatch's edits of the patch tokens.
#     accelerate launch -m vlssl.train recipes/food101_404_edits.yaml
# It needs a GPU for hours. We have not run it to its end.
base: food101_404.yaml
token_edits: {weight: 0.65}
