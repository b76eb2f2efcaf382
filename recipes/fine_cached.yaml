# A setting in which the meaning of the class names counts: one label a class, on a frozen DINOv2-small.
#     vlssl train fine_cached data.source=FOLDER
# It is not the paper's. We searched for it on the training images of birds and cars, as docs/results/trainer.md says.
# Cost: embedding four views of each image once, and then about a second.
format: 1
base: food101_cached
data: {labels_per_class: 1}
encoder: {image_size: 168, cached_views: 2}
head: {adapter: 32, init: fitted}
method: {name: supervised}
text: {model: google/siglip2-base-patch16-224, centre: true}
# At this temperature the loss never saturates, so it keeps pulling each feature towards its class's text.
guidance: {projector: frozen, loss: all_classes, weight: 10, temperature: 1}
# Without the strong decay, real names led shuffled ones by little in our search.
optimizer: {lr: 3e-3, weight_decay: 3}
train: {steps: 120}
