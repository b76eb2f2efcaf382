# TA-FixMatch on Stanford Cars with 10% of the labels.
#     accelerate launch -m vlssl.train recipes/ta_cars.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: the paper reports 31.21%.
base: base/ta_fixmatch_fine.yaml
data: {source: tanganke/stanford_cars}
