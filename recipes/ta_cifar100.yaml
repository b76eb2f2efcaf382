# TA-FixMatch on CIFAR-100 with 10% of the labels. The paper reports 76.91%.
#     accelerate launch -m vlssl.train recipes/ta_cifar100.yaml
# It needs a GPU for hours. We have not run it to its end.
base: base/ta_fixmatch.yaml
data: {source: uoft-cs/cifar100}
