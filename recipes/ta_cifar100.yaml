# TA-FixMatch on CIFAR-100 with 10% of the labels.
#     accelerate launch -m vlssl.train recipes/ta_cifar100.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: the paper reports 76.91%.
base: base/ta_fixmatch.yaml
data: {source: uoft-cs/cifar100}
