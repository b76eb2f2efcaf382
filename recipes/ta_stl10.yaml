# TA-FixMatch on STL-10 with 10% of the labels.
#     accelerate launch -m vlssl.train recipes/ta_stl10.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: the paper reports 93.29%.
base: base/ta_fixmatch.yaml
data: {source: "torchvision:stl10"}
encoder: {image_size: 96}
