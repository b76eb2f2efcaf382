# FreeMatch with text guidance and token edits on EuroSAT with 4 labels a class.
#     vlssl train eurosat_cpu data.source=FOLDER
# Cost: 150 steps of DINOv2-small's last 4 blocks, sized for a CPU.
format: 1
data: {source: timm/eurosat-rgb, labels_per_class: 4, framing: encoder, flip: true}
encoder: {name: facebook/dinov2-small, image_size: 98, tune: last_blocks, blocks: 4}
head: {init: fitted}
method: {name: freematch}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
guidance: {weight: 1.0}
token_edits: {weight: 0.65}
optimizer: {lr: 5e-5, head_lr: 1e-4, weight_decay: 0.03}
train: {steps: 150, warmup: 0.1, batch_size: 16, save_every: 50}
