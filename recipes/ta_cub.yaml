# TA-FixMatch on CUB-200-2011 with 10% of the labels.
#     accelerate launch -m vlssl.train recipes/ta_cub.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: the paper reports 35.02%.
base: base/ta_fixmatch_fine.yaml
data: {source: Donghyun99/CUB-200-2011}
