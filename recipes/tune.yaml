data: {source: photos}
encoder: {name: facebook/dinov2-small, image_size: 112, tune: lora}
head: {init: probe}
teacher: {kind: probe}
method: {name: fixmatch, threshold: 0.5}
text: {model: google/siglip2-base-patch16-224, prompt: "this is a photo of {}"}
guidance: {}
token_edits: {}
optimizer: {lr: 5e-4}
train: {steps: 100, batch_size: 4, unlabelled_ratio: 4, save_every: 50}
