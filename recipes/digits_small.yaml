# A small network from scratch on scikit-learn's digits. Every method works on it.
#     vlssl train digits_small
# Cost: seconds on a CPU.
# It is for trying things out. At 8 px it cannot rank methods; mnist_40 can.
format: 1
data: {source: "sklearn:digits", labels_per_class: 4, framing: encoder, flip: false}
encoder: {name: wrn-10-1, weights: random, image_size: 8}
method: {name: freematch}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
guidance: {weight: 1.0}
optimizer: {lr: 1e-2}
train: {steps: 90, batch_size: 8, unlabelled_ratio: 2, precision: fp32}
