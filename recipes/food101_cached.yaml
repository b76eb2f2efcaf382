# The cached mode: DINOv2-small stays frozen, and an adapter and the head learn.
#     vlssl train food101_cached data.source=FOLDER
# Cost: embedding each image's cached views once, and then 1,500 steps without the encoder.
# Several studies in recipes/studies/cpu build on it.
format: 1
data: {source: ethz/food101, labels_per_class: 4, framing: encoder, flip: true}
encoder: {name: facebook/dinov2-small, tune: frozen, cached_views: 4}
head: {adapter: 384}
method: {name: freematch}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
guidance: {weight: 1.0}
optimizer: {lr: 1e-3, weight_decay: 0.03}
train: {steps: 1500, batch_size: 32, unlabelled_ratio: 2, report: false}
