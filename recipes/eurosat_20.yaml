# SemiVisBooster on EuroSAT with 2 labels a class.
#     accelerate launch -m vlssl.train recipes/eurosat_20.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: not measured. USB publishes 93.5% for FreeMatch without text, under its own settings.
base: base/vit_s2.yaml
data: {source: timm/eurosat-rgb, train_split: train+validation, labels_per_class: 2, flip_vertical: true}
guidance: {teds_weight: 0, temperature: 0.1}
optimizer: {lr: 5e-5}
train: {batch_size: 8, warmup: 0.05}  # 10,240 steps
