# TA-FixMatch on CIFAR-10 with 10% of the labels.
#     accelerate launch -m vlssl.train recipes/ta_cifar10.yaml
# It needs a GPU for hours. We have not run it to its end.
base: base/ta_fixmatch.yaml
data: {source: uoft-cs/cifar10}
