# The demo: scikit-learn's digits with 4 labels a class, text guidance and token edits.
#     vlssl train demo
# Cost: 75 steps on a CPU, and as many for each of the three controls.
# It prints its accuracy beside theirs.
format: 1
data: {source: "sklearn:digits", labels_per_class: 4, framing: encoder, flip: false}
encoder: {name: facebook/dinov2-small, image_size: 56}
head: {init: fitted}
method: {name: freematch}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
guidance: {weight: 1.0}
token_edits: {weight: 0.65}
optimizer: {lr: 2e-5, head_lr: 1e-3}
train: {steps: 75, warmup: 0.1, batch_size: 16, compare: true}
