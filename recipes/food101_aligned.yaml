# A ViT-Tiny that learns from the probe's soft labels and from SigLIP2's embedding of each pool image, and
# classifies by the class names. It has the encoder, labels, steps and batch of food101_tiny.
#     accelerate launch -m vlssl.train recipes/food101_aligned.yaml data.source=FOLDER
# Cost: under 6 minutes of one core, after about 12 in which the probe embeds a pool of 2,730 images, once.
# Accuracy: 80.7 ± 0.7% over three seeds on 21 classes of Food-101, where the labels alone give 42.1 ± 4.7%
# and the probe that teaches it 95.9 ± 0.2%. docs/results/trainer.md says how the settings were chosen.
base: food101_tiny.yaml
data: {mild_crop: 0.5}
head: {kind: text, scale: 20}
method: {name: supervised}  # the two terms below are all that uses the pool
guidance: null
distillation: {weight: 0.5, temperature: 2}
alignment: {weight: 24}
probe: {fast: true}
optimizer: {name: soap, lr: 8e-4, head_lr: 1e-3}
train: {labelled_weight: 0.25}
