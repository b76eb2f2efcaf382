# SemiVisBooster on Food-101 with 4 labels a class, at the paper's settings.
#     accelerate launch -m vlssl.train recipes/food101_404.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: not measured. The paper reports 27.3% for the labels alone.
# docs/results/trainer.md has the cost of a step. The MAE weights are for non-commercial use.
base: base/semivisbooster.yaml
data: {source: ethz/food101, labels_per_class: 4, framing: photo}
encoder: {name: facebook/vit-mae-base, image_size: 224, drop_path: 0.2}
optimizer: {lr: 1e-4, layer_decay: 0.75, weight_decay: 0.03}
train: {warmup: 0.05}  # 10,240 steps
