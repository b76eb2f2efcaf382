#     vlssl study recipes/studies/cpu/text_models.yaml data.source=FOLDER
base: ../text_models.yaml
recipe: food101_cached
variants:
  no guidance: {guidance: null}
  SigLIP2: {text.model: google/siglip2-base-patch16-224}
  BERT: {text.model: google-bert/bert-base-uncased}
  DistilBERT: {text.model: distilbert/distilbert-base-uncased}
  T5: {text.model: google-t5/t5-small}
  MiniLM: {text.model: sentence-transformers/all-MiniLM-L6-v2}
  GPT-2: {text.model: openai-community/gpt2}
