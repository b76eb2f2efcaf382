# FixMatch_F with 1,010 labels. The paper reports 60.3%, and 65.3% with the contrastive loss.
#     accelerate launch -m vlssl.train recipes/food101_1010_fixmatch_f.yaml
# It needs a GPU for hours. We have not run it to its end.
base: food101_404_fixmatch_f.yaml
data: {labels_per_class: 10}
