"""One frozen embedding for each class, from its name or its description."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from vlssl.models.encoders import library_of
from vlssl.models.pretrained import fetch, fetch_network
from vlssl.models.revisions import digest_of, memoised, revision_of
from vlssl.readers.classes.names import clean_names
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import cache_folder

SETTING = "text.model"
BATCH = 32
LANGUAGE_MODEL_TOKENS = 256  # the most that one without an image tower is given at once


class TextModel(NamedTuple):
    embed: Callable[[list[str]], Tensor]  # texts × width, for texts that fit
    fits: Callable[[str], bool]  # whether a text is within the model's length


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

    return memoised(name, "text tower", ask)


def embed_texts(model: str, texts: Sequence[str]) -> Tensor:
    """Embeddings (texts, width), not normalised. They are cached, and the text model is not kept.

    A text beyond the model's length is embedded in pieces, and gets their mean, weighted by their lengths.
    """
    revision = revision_of(model)
    key = digest_of(model, revision, list(texts))
    path = cache_folder() / "texts-2" / f"{key}.safetensors"
    with suppress(OSError, SafetensorError):
        return load_file(path)["texts"]
    embedded = _embed(model, texts)
    if revision_of(model, downloaded=True) == revision:  # or the model changed meanwhile
        with suppress(VlsslError), replacing(path) as draft:  # a cache that cannot be written only costs time
            draft.write_bytes(save({"texts": embedded}))
    return embedded


def pieces(text: str, fits: Callable[[str], bool]) -> list[str]:
    """`text`, halved until every piece fits. It is cut between words, where it has any."""
    if len(text) < 2 or fits(text):
        return [text]
    middle = len(text) // 2
    gaps = [gap.start() for gap in re.finditer(r"(?<=\S)\s+(?=\S)", text)]
    cut = min(gaps, key=lambda gap: abs(gap - middle), default=middle)
    return pieces(text[:cut], fits) + pieces(text[cut:].lstrip(), fits)


@torch.no_grad()
def _embed(model: str, texts: Sequence[str]) -> Tensor:
    embed, fits = _load(model)
    pieces_by_text = [pieces(text, fits) for text in texts]
    every_piece = list(chain.from_iterable(pieces_by_text))
    batches = [every_piece[start : start + BATCH] for start in range(0, len(every_piece), BATCH)]
    embedded = torch.cat([embed(batch) for batch in batches])
    rows_by_text = embedded.split([len(parts) for parts in pieces_by_text])
    means = []
    for parts, rows in zip(pieces_by_text, rows_by_text, strict=True):
        lengths = torch.tensor([max(1, len(piece)) for piece in parts])
        weights = (lengths / lengths.sum()).to(rows)
        means.append((weights[:, None] * rows).sum(0))
    return torch.stack(means)


def _load(model: str) -> TextModel:
    if library_of(model) == "open_clip":
        return _open_clip(model)
    import transformers

    config = fetch(transformers.AutoConfig, model, SETTING)
    if hasattr(config, "num_channels") or library_of(model) != "transformers":
        raise VlsslError(f"{model} reads images, not text. Set {SETTING} to a text or image-text model.")
    tokenizer = fetch(transformers.AutoTokenizer, model, SETTING)
    load = {"clip": _clip, "siglip": _siglip}.get(config.model_type, _language_model)
    return load(model, config, tokenizer)


def _within(tokenizer: Any, length: int, text: str) -> bool:
    return len(tokenizer(text, verbose=False).input_ids) <= length


def _open_clip(model: str) -> TextModel:
    import open_clip

    from vlssl.models.encoders.from_open_clip import create, resolve

    clip, tokenizer = create(model, SETTING), open_clip.get_tokenizer(resolve(model)[0])
    length = tokenizer.context_length
    padding = tokenizer([""], context_length=length + 1)[0, -1]

    def fits(text: str) -> bool:
        """These tokenizers always truncate. One more place changes nothing for a text that fits."""
        roomier = tokenizer([text], context_length=length + 1)[0]
        return bool(roomier[-1] == padding) and torch.equal(roomier[:-1], tokenizer([text])[0])

    return TextModel(lambda batch: clip.encode_text(tokenizer(batch)), fits)


def _clip(model: str, config: Any, tokenizer: Any) -> TextModel:
    from transformers import CLIPTextModelWithProjection

    config.text_config.projection_dim = config.projection_dim
    net = fetch_network(CLIPTextModelWithProjection, model, SETTING, config=config.text_config)

    def embed(batch: list[str]) -> Tensor:
        return net(**tokenizer(batch, padding=True, return_tensors="pt")).text_embeds

    return TextModel(embed, partial(_within, tokenizer, net.config.max_position_embeddings))


def _siglip(model: str, config: Any, tokenizer: Any) -> TextModel:
    """SigLIP was trained on lower-case text without punctuation, padded to its full length and unmasked."""
    from transformers import SiglipTextModel

    net = fetch_network(SiglipTextModel, model, SETTING, config=config.text_config)
    length = net.config.max_position_embeddings

    def plain(text: str) -> str:
        # + and # stay, because they can be all that tells two names apart.
        return " ".join(re.sub(r"[!-\"$-*,-/:-@\[-`{-~]", " ", text.lower()).split())

    def embed(batch: list[str]) -> Tensor:
        texts = [plain(text) for text in batch]
        tokens = tokenizer(texts, padding="max_length", max_length=length, return_tensors="pt")
        return net(tokens.input_ids).pooler_output

    return TextModel(embed, lambda text: _within(tokenizer, length, plain(text)))


def _language_model(model: str, config: Any, tokenizer: Any) -> TextModel:
    """An encoder's mean over the real tokens, or a decoder's last token: the only one that saw them all."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING, AutoModel

    net = fetch_network(AutoModel, model, SETTING)
    decoder = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and type(config) not in MODEL_FOR_MASKED_LM_MAPPING
    if getattr(config, "is_encoder_decoder", False):
        net, decoder = net.get_encoder(), False
    tokenizer.padding_side = "right"
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    positions = getattr(config, "max_position_embeddings", 0)  # absent or -1 where they are relative
    length = min(LANGUAGE_MODEL_TOKENS, positions) if positions > 0 else LANGUAGE_MODEL_TOKENS

    def embed(batch: list[str]) -> Tensor:
        inputs = tokenizer(batch, padding=True, return_tensors="pt")
        mask = inputs["attention_mask"]
        states = net(input_ids=inputs["input_ids"], attention_mask=mask).last_hidden_state
        if decoder:
            return states[torch.arange(len(batch)), mask.sum(1) - 1]
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    return TextModel(embed, partial(_within, tokenizer, length))
