# FixMatch_F on Food-101 with 1,010 labels.
#     accelerate launch -m vlssl.train recipes/food101_1010_fixmatch_f.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: the paper reports 60.3%, and 65.3% with the contrastive loss.
base: food101_404_fixmatch_f.yaml
data: {labels_per_class: 10}
