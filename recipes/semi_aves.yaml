# SemiVisBooster on Semi-Aves with its 5,959 labels. Point data.source at the archive (docs/data.md).
#     accelerate launch -m vlssl.train recipes/semi_aves.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: not measured. USB publishes 67.2% for FreeMatch without text, under its own settings.
base: base/semivisbooster.yaml
data: {source: data/semi_aves, framing: photo}
encoder: {name: timm/vit_small_patch16_224.augreg_in1k, image_size: 224, drop_path: 0.2}  # stands in for USB's file
method: {fairness_weight: 0}
guidance: {teds_weight: 0.05, temperature: 0.1}
optimizer: {lr: 1e-4, layer_decay: 0.65}
train: {batch_size: 64, warmup: 0.05}  # 10,240 steps
