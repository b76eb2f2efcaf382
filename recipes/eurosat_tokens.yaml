# TA-FixMatch on EuroSAT, with 49 tokens of DINOv2-small. The token studies in studies/cpu build on it.
#     vlssl train eurosat_tokens data.source=FOLDER
# Cost: 200 steps, sized for two cores.
base: eurosat_cpu.yaml
method: {name: fixmatch, threshold: 0.95}
guidance: null
train: {steps: 200, eval_every: 40}
