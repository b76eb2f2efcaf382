# FixMatch_F: a frozen teacher, trained first on the 404 labels, supplies the pseudo-labels.
#     accelerate launch -m vlssl.train recipes/food101_404_fixmatch_f.yaml
# Cost: hours on a GPU. We have not run it to its end.
# Accuracy: not measured. The paper reports 27.3% for the teacher.
# The student goes on from the teacher's weights. teacher.student=pretrained starts it afresh.
# Add guidance.teds_weight=0 for the same run with the contrastive loss.
base: food101_404.yaml
method: {name: fixmatch, threshold: 0.95}
guidance: null
teacher: {kind: supervised, student: teacher}
optimizer: {lr: 5e-5}
train: {batch_size: 16}
