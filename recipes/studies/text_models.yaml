# At the paper's scale: many GPU-days. We have not run it; cpu/ has a small version.
#     vlssl study recipes/studies/text_models.yaml --dry-run
format: 1
title: Text models
recipe: food101_404
variants:
  no guidance: {guidance: null}
  CLIP: {text.model: openai/clip-vit-base-patch32}
  BERT: {text.model: google-bert/bert-base-uncased}
  DistilBERT: {text.model: distilbert/distilbert-base-uncased}
  T5: {text.model: google-t5/t5-small}
  DeBERTa: {text.model: microsoft/deberta-v3-base}
  MiniLM: {text.model: sentence-transformers/all-MiniLM-L6-v2}
  GPT-2: {text.model: openai-community/gpt2}
