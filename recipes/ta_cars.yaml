# TA-FixMatch on Stanford Cars with 10% of the labels. The paper reports 31.21%.
#     accelerate launch -m vlssl.train recipes/ta_cars.yaml
# It needs a GPU for hours. We have not run it to its end.
base: base/ta_fixmatch_fine.yaml
data: {source: tanganke/stanford_cars}
