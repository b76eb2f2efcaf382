# SemiVisBooster on CIFAR-100 with 2 labels a class.
#     accelerate launch -m vlssl.train recipes/cifar100_200.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: not measured. USB publishes 78.6% for FreeMatch without text, under its own settings.
base: base/vit_s2.yaml
data: {source: uoft-cs/cifar100, labels_per_class: 2}
optimizer: {lr: 5e-4, layer_decay: 0.5}
