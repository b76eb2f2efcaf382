# TA-FixMatch on STL-10 with 10% of the labels. The paper reports 93.29%.
#     accelerate launch -m vlssl.train recipes/ta_stl10.yaml
# It needs a GPU for hours. We have not run it to its end.
base: base/ta_fixmatch.yaml
data: {source: "torchvision:stl10"}
encoder: {image_size: 96}
