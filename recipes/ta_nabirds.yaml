# TA-FixMatch on NABirds with 10% of the labels; the paper reports 38.45%. Point data.source at the archive.
#     accelerate launch -m vlssl.train recipes/ta_nabirds.yaml
# It needs a GPU for hours. We have not run it to its end.
base: base/ta_fixmatch_fine.yaml
data: {source: data/nabirds}
