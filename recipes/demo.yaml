data: {source: "sklearn:digits", labels_per_class: 4, flip: false}
encoder: {name: facebook/dinov2-small, image_size: 56, tune: last_blocks}
head: {init: fitted}
text: {model: sentence-transformers/all-MiniLM-L6-v2}
guidance: {}
token_edits: {}
train: {steps: 20, batch_size: 16, compare: true}
