# The fine-grained sets. The paper says only "ResNet"; ResNet-50 at 224 px is our choice, from scratch as its WRN is.
base: ta_fixmatch.yaml
encoder: {name: "timm:resnet50", image_size: 224}
