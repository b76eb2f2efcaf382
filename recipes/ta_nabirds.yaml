# TA-FixMatch on NABirds with 10% of the labels. Point data.source at the archive.
#     accelerate launch -m vlssl.train recipes/ta_nabirds.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: the paper reports 38.45%.
base: base/ta_fixmatch_fine.yaml
data: {source: data/nabirds}
