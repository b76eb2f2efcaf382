# The headline recipe in small: the real MAE ViT-B/16 fully tuned, FreeMatch, the contrastive loss and TEDS.
#     accelerate launch -m vlssl.train recipes/food101_small.yaml data.source=FOLDER
# Cost: 320 steps, sized for about 20 classes on two cores.
# Accuracy: it is too short to beat the labels alone. food101_tiny does, in less time.
base: food101_404.yaml
encoder: {image_size: 160}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
# The paper's momentum, although the run is short. With a shorter memory the threshold soon falls to the
# model's mean confidence, and lets in most of the pool while its pseudo-labels are still guesses.
method: {momentum: 0.999}
optimizer: {lr: 3e-4, head_lr: 3e-3}
train: {steps: 320, warmup: 0.1, batch_size: 8, unlabelled_ratio: 0.5, save_every: 80, eval_every: null}
