# TA-FixMatch on CUB-200-2011 with 10% of the labels. The paper reports 35.02%.
#     accelerate launch -m vlssl.train recipes/ta_cub.yaml
# It needs a GPU for hours. We have not run it to its end.
base: base/ta_fixmatch_fine.yaml
data: {source: Donghyun99/CUB-200-2011}
