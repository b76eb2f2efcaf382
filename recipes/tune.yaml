# The recipe behind `vlssl fit --tune`. docs/fit.md describes it.
#     vlssl train tune data.source=photos/
# Cost: fitting the probe, and then 100 steps, sized for a CPU.
# It knows nothing of the images, so it keeps the default views: the whole frame, never mirrored.
format: 1
data: {source: photos}
encoder: {name: facebook/dinov2-small, image_size: 112, tune: lora}
head: {init: probe}
teacher: {kind: probe}
# The teacher is frozen and better than its student, so every pool image is used.
method: {name: fixmatch, threshold: 0}
text: {model: google/siglip2-base-patch16-224, prompt: "this is a photo of {}"}
guidance: {}
token_edits: {}
diagnostics: {features: null}
optimizer: {lr: 1e-3, head_lr: 1e-4, clip: 1.0}
train: {steps: 100, warmup: 0.1, batch_size: 4, unlabelled_ratio: 3, save_every: 50}
