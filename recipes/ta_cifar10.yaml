# TA-FixMatch on CIFAR-10 with 10% of the labels.
#     accelerate launch -m vlssl.train recipes/ta_cifar10.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: not measured.
base: base/ta_fixmatch.yaml
data: {source: uoft-cs/cifar10}
