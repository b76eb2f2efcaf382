# SemiVisBooster on CIFAR-100 with 4 labels a class.
#     accelerate launch -m vlssl.train recipes/cifar100_400.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: not measured. USB publishes 84.4% for FreeMatch without text, under its own settings.
base: cifar100_200.yaml
data: {labels_per_class: 4}
guidance: {temperature: 0.05}
optimizer: {lr: 3e-4, weight_decay: 5e-3}
train: {batch_size: 64, warmup: 0.05}
