# SemiVisBooster on a fully tuned ViT-Tiny: food101_404, sized for about 20 classes on a CPU.
#     accelerate launch -m vlssl.train recipes/food101_tiny.yaml data.source=FOLDER
# Cost: under 3 minutes on two cores.
# Accuracy: 54.3 ± 2.1% over five seeds on 21 classes of Food-101, where the labels alone give 44.5 ± 4.9%.
# docs/results/trainer.md says how the settings were chosen. For the paper's objective exactly, add method.debias=0.
base: food101_404.yaml
encoder: {name: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 128, drop_path: 0}
head: {init: fitted}
text: {model: google/siglip2-base-patch16-224, prompt: "this is a photo of {}"}
method:
  momentum: 0.99
  initial_threshold: null  # 1/C, as in FreeMatch's paper
  fairness_weight: 0.1
  debias: 0.5  # DebiasPL, which the paper does not use
guidance: {weak_rows: false}  # as the paper has it; the authors' code contrasts the weak views too
optimizer: {lr: 2e-4, head_lr: 3e-4, layer_decay: 0.75, clip: 1.0}
train: {steps: 400, warmup: 0.05, batch_size: 4, unlabelled_ratio: 4, ema: 0.98, eval_every: 100, save_every: 200}
