"""One frozen embedding for each class, from its name or its description."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from vlssl.models.encoders import library_of
from vlssl.models.origins import digest_of, learnt, stamp
from vlssl.models.pretrained import fetch, fetch_network
from vlssl.readers.names import clean_names
from vlssl.runtime.atomic import replacing
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.files import cache_folder

SETTING = "text.model"
BATCH = 32


def class_texts(
    classes: Sequence[str], prompt: str, descriptions: Mapping[str, str] | None = None
) -> list[str]:
    """What is embedded for each class: `prompt` with its cleaned name for `{}`, then any description."""
    if "{}" not in prompt:
        raise VlsslError(f"The prompt {prompt!r} has no {{}} for the class name. Try 'a photo of {{}}'.")
    texts = [prompt.replace("{}", name) for name in clean_names(list(classes))]
    extras = [(descriptions or {}).get(name) for name in classes]
    return [f"{text}, {extra}" if extra else text for text, extra in zip(texts, extras, strict=True)]


def has_text_tower(name: str) -> bool:
    """Whether the image encoder `name` comes with a text tower that embeds into the same space."""
    if library_of(name) != "transformers":
        return library_of(name) == "open_clip"

    def ask() -> bool:
        from transformers import AutoConfig

        return fetch(AutoConfig, name, "encoder.name (--encoder)").model_type in ("clip", "siglip")

    return learnt(name, "text tower", ask)


def embed_texts(model: str, texts: Sequence[str]) -> Tensor:
    """One row a text, not normalised. The result is cached, and the text model lives only for this call."""
    state = stamp(model)
    key = digest_of(model, state, list(texts))
    path = cache_folder() / "texts-1" / f"{key}.safetensors"
    with suppress(OSError, SafetensorError):
        return load_file(path)["texts"]
    embedded = _embed(model, texts)
    if stamp(model, downloaded=True) == state:  # or the model changed meanwhile
        with suppress(VlsslError), replacing(path) as draft:  # a cache that cannot be written only costs time
            draft.write_bytes(save({"texts": embedded}))
    return embedded


@torch.no_grad()
def _embed(model: str, texts: Sequence[str]) -> Tensor:
    batches = [list(texts[start : start + BATCH]) for start in range(0, len(texts), BATCH)]
    if library_of(model) == "open_clip":
        return _open_clip(model, batches)
    import transformers

    config = fetch(transformers.AutoConfig, model, SETTING)
    if hasattr(config, "num_channels") or library_of(model) != "transformers":
        raise VlsslError(f"{model} reads images, not text. Set {SETTING} to a text or image-text model.")
    tokenizer = fetch(transformers.AutoTokenizer, model, SETTING)
    embed = {"clip": _clip, "siglip": _siglip}.get(config.model_type, _language_model)
    return embed(model, config, tokenizer, batches)


def _open_clip(model: str, batches: list[list[str]]) -> Tensor:
    import open_clip

    from vlssl.models.encoders.from_open_clip import create, resolve

    clip, tokenizer = create(model, SETTING), open_clip.get_tokenizer(resolve(model)[0])
    return torch.cat([clip.encode_text(tokenizer(batch)) for batch in batches])


def _clip(model: str, config: Any, tokenizer: Any, batches: list[list[str]]) -> Tensor:
    from transformers import CLIPTextModelWithProjection

    config.text_config.projection_dim = config.projection_dim
    net = fetch_network(CLIPTextModelWithProjection, model, SETTING, config=config.text_config)
    options = {"padding": True, "truncation": True, "max_length": net.config.max_position_embeddings}
    return torch.cat(
        [net(**tokenizer(batch, return_tensors="pt", **options)).text_embeds for batch in batches]
    )


def _siglip(model: str, config: Any, tokenizer: Any, batches: list[list[str]]) -> Tensor:
    """SigLIP was trained on lower-case text without punctuation, padded to its full length and unmasked."""
    from transformers import SiglipTextModel

    net = fetch_network(SiglipTextModel, model, SETTING, config=config.text_config)
    options = {"padding": "max_length", "truncation": True, "max_length": net.config.max_position_embeddings}
    rows = []
    for batch in batches:
        # + and # stay, because they can be all that tells two names apart.
        plain = [" ".join(re.sub(r"[!-\"$-*,-/:-@\[-`{-~]", " ", text.lower()).split()) for text in batch]
        rows.append(net(tokenizer(plain, return_tensors="pt", **options).input_ids).pooler_output)
    return torch.cat(rows)


def _language_model(model: str, config: Any, tokenizer: Any, batches: list[list[str]]) -> Tensor:
    """An encoder's mean over the real tokens, or a decoder's last token: the only one that saw them all."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING, AutoModel

    net = fetch_network(AutoModel, model, SETTING)
    decoder = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and type(config) not in MODEL_FOR_MASKED_LM_MAPPING
    if getattr(config, "is_encoder_decoder", False):
        net, decoder = net.get_encoder(), False
    tokenizer.padding_side = "right"
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    rows = []
    for batch in batches:
        inputs = tokenizer(batch, padding=True, truncation=True, max_length=256, return_tensors="pt")
        mask = inputs["attention_mask"]
        states = net(input_ids=inputs["input_ids"], attention_mask=mask).last_hidden_state
        if decoder:
            rows.append(states[torch.arange(len(batch)), mask.sum(1) - 1])
        else:
            rows.append((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
    return torch.cat(rows)
