# SemiVisBooster on STL-10 with 4 labels a class.
#     accelerate launch -m vlssl.train recipes/stl10_40.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: not measured. USB publishes 87.3% for FreeMatch without text, under its own settings.
base: base/semivisbooster.yaml
data: {source: "torchvision:stl10", labels_per_class: 4, framing: whole}
encoder: {name: facebook/vit-mae-base, image_size: 96}
optimizer: {lr: 1e-4, layer_decay: 0.65}
