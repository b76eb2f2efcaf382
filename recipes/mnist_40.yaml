# FreeMatch from scratch on MNIST with 4 labels a class. The study cpu/all_methods builds on it.
#     vlssl train mnist_40 data.source=FOLDER
# Cost: under a minute on two cores.
# Accuracy: 90.7 ± 1.8% over three seeds on 5,000 of the digits, where the labels alone give 66.2 ± 8.0%.
format: 1
data: {source: ylecun/mnist, labels_per_class: 4, framing: encoder, flip: false}
encoder: {name: wrn-10-1, weights: random, image_size: 28}
method: {name: freematch}
optimizer: {name: sgd, lr: 0.03, weight_decay: 5e-4}
train: {steps: 500, warmup: 0, batch_size: 16, unlabelled_ratio: 3}
