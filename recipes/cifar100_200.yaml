# SemiVisBooster on CIFAR-100 with 2 labels a class.
#     accelerate launch -m vlssl.train recipes/cifar100_200.yaml
# It needs a GPU for hours. We have not run it to its end.
base: base/vit_s2.yaml
data: {source: uoft-cs/cifar100, labels_per_class: 2}
optimizer: {lr: 5e-4, layer_decay: 0.5}
