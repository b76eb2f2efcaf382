base: food101_404.yaml
encoder: {name: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k, image_size: 128, drop_path: 0.1}
text: {model: google/siglip2-base-patch16-224, prompt: "this is a photo of {}"}
method: {momentum: 0.99}
optimizer: {lr: 1e-4, head_lr: 3e-3, layer_decay: 0.75}
train: {steps: 500, warmup: 0.05, batch_size: 8, unlabelled_ratio: 2, eval_every: null, ema: 0.98}
