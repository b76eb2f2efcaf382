"""Embedding texts, with the text tower of CLIP, SigLIP or an open_clip model, or with a language model."""

import re
import string
from collections.abc import Callable, Sequence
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
from vlssl.options.bank import TokenPooling
from vlssl.runtime.errors import SettingError, VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.files import cache_folder

SETTING = "text.model"  # the key that messages name
BATCH_SIZE = 32
MAX_LANGUAGE_MODEL_TOKENS = 256  # a longer text is embedded in pieces, even if the model could take it
# ASCII punctuation without + and #, which can be all that tells two names apart.
_SIGLIP_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation.replace('+', '').replace('#', ''))}]")


class TextModel(NamedTuple):
    """A loaded text model, whichever library it comes from."""

    embed: Callable[[list[str]], Tensor]  # (texts, width), for texts that fit
    fits: Callable[[str], bool]  # whether a text is within the model's length


def has_text_tower(name: str) -> bool:
    """Whether the image encoder `name` comes with a text tower that embeds into the same space."""
    if library_of(name) != "transformers":
        return library_of(name) == "open_clip"

    def read_from_config() -> bool:
        from transformers import AutoConfig

        return fetch(AutoConfig, name, "encoder.name (--encoder)").model_type in ("clip", "siglip")

    return memoised(name, "text tower", read_from_config)


def embed_texts(model: str, texts: Sequence[str], *, token_pooling: TokenPooling = "auto") -> Tensor:
    """Embeddings (texts, width), not normalised. They are cached, and the text model is not kept.

    A text beyond the model's length is embedded in pieces, and gets their mean, weighted by their lengths.
    """
    revision = revision_of(model)
    settings = [] if token_pooling == "auto" else [token_pooling]
    key = digest_of(model, revision, list(texts), *settings)
    path = cache_folder() / "texts-2" / f"{key}.safetensors"
    with suppress(OSError, SafetensorError):
        return load_file(path)["texts"]
    embedded = embed_with(load_text_model(model, token_pooling), texts)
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
def embed_with(model: TextModel, texts: Sequence[str]) -> Tensor:
    """`embed_texts` without the cache, for a caller that keeps the model."""
    embed, fits = model
    pieces_by_text = [pieces(text, fits) for text in texts]
    every_piece = list(chain.from_iterable(pieces_by_text))
    batches = [every_piece[start : start + BATCH_SIZE] for start in range(0, len(every_piece), BATCH_SIZE)]
    embedded = torch.cat([embed(batch) for batch in batches])
    rows_by_text = embedded.split([len(parts) for parts in pieces_by_text])
    means = []
    for parts, rows in zip(pieces_by_text, rows_by_text, strict=True):
        lengths = torch.tensor([max(1, len(piece)) for piece in parts])
        weights = (lengths / lengths.sum()).to(rows)
        means.append((weights[:, None] * rows).sum(0))
    return torch.stack(means)


def load_text_model(model: str, token_pooling: TokenPooling = "auto") -> TextModel:
    if token_pooling != "auto" and has_text_tower(model):
        raise SettingError(
            f"{model} was trained with its own pooling of tokens.", "text.token_pooling", "Remove {}."
        )
    if library_of(model) == "open_clip":
        return _open_clip(model)
    import transformers

    config = fetch(transformers.AutoConfig, model, SETTING)
    if hasattr(config, "num_channels") or library_of(model) != "transformers":
        raise SettingError(
            f"{model} reads images, not text.", SETTING, "Set {} to a text or image-text model."
        )
    tokenizer = fetch(transformers.AutoTokenizer, model, SETTING)
    if config.model_type == "clip":
        return _clip(model, config, tokenizer)
    if config.model_type == "siglip":
        return _siglip(model, config, tokenizer)
    return _language_model(model, config, tokenizer, token_pooling)


def _fits(tokenizer: Any, length: int, text: str) -> bool:
    return len(tokenizer(text, verbose=False).input_ids) <= length


def _open_clip(model: str) -> TextModel:
    import open_clip

    from vlssl.models.encoders.from_open_clip import create, resolve

    clip = create(model, SETTING)
    tokenizer = open_clip.get_tokenizer(resolve(model)[0])
    length = tokenizer.context_length
    padding_token = tokenizer([""], context_length=length + 1)[0, -1]

    def fits(text: str) -> bool:
        """These tokenizers always truncate. One more place changes nothing for a text that fits."""
        longer = tokenizer([text], context_length=length + 1)[0]
        return bool(longer[-1] == padding_token) and torch.equal(longer[:-1], tokenizer([text])[0])

    return TextModel(lambda batch: clip.encode_text(tokenizer(batch)), fits)


def _clip(model: str, config: Any, tokenizer: Any) -> TextModel:
    from transformers import CLIPTextModelWithProjection

    config.text_config.projection_dim = config.projection_dim
    net = fetch_network(CLIPTextModelWithProjection, model, SETTING, config=config.text_config)

    def embed(batch: list[str]) -> Tensor:
        return net(**tokenizer(batch, padding=True, return_tensors="pt")).text_embeds

    return TextModel(embed, partial(_fits, tokenizer, net.config.max_position_embeddings))


def _siglip(model: str, config: Any, tokenizer: Any) -> TextModel:
    """SigLIP was trained on lower-case text without punctuation, padded to its full length and unmasked."""
    from transformers import SiglipTextModel

    net = fetch_network(SiglipTextModel, model, SETTING, config=config.text_config)
    length = net.config.max_position_embeddings

    def normalised(text: str) -> str:
        return " ".join(_SIGLIP_PUNCTUATION.sub(" ", text.lower()).split())

    def embed(batch: list[str]) -> Tensor:
        texts = [normalised(text) for text in batch]
        tokens = tokenizer(texts, padding="max_length", max_length=length, return_tensors="pt")
        return net(tokens.input_ids).pooler_output

    return TextModel(embed, lambda text: _fits(tokenizer, length, normalised(text)))


def is_decoder(config: Any) -> bool:
    """Whether this is the configuration of a causal language model, such as GPT-2."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

    is_causal = (
        type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and type(config) not in MODEL_FOR_MASKED_LM_MAPPING
    )
    return is_causal and not getattr(config, "is_encoder_decoder", False)


def pool_tokens(states: Tensor, mask: Tensor, pooling: TokenPooling) -> Tensor:
    """(texts, width), from `states` (texts, tokens, width) whose padding, at the end, is 0 in `mask`."""
    if pooling == "first":
        return states[:, 0]
    if pooling == "last":
        return states[torch.arange(len(states)), mask.sum(1) - 1]
    if pooling == "max":
        return states.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def _language_model(model: str, config: Any, tokenizer: Any, pooling: TokenPooling) -> TextModel:
    """`auto` takes an encoder's mean over the tokens, or a decoder's last token, which alone saw them all."""
    from transformers import AutoModel

    net = fetch_network(AutoModel, model, SETTING)
    if getattr(config, "is_encoder_decoder", False):
        net = net.get_encoder()
    if pooling == "auto":
        pooling = "last" if is_decoder(config) else "mean"
    if pooling == "first" and is_decoder(config):
        raise SettingError(
            f"{model} is a decoder, so its first token knows nothing of the rest of the text.",
            "text.token_pooling",
            "Set {} to last or mean.",
        )
    tokenizer.padding_side = "right"
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    positions = getattr(config, "max_position_embeddings", 0)  # absent or -1 where they are relative
    length = min(MAX_LANGUAGE_MODEL_TOKENS, positions) if positions > 0 else MAX_LANGUAGE_MODEL_TOKENS

    def embed(batch: list[str]) -> Tensor:
        inputs = tokenizer(batch, padding=True, return_tensors="pt")
        mask = inputs["attention_mask"]
        states = net(input_ids=inputs["input_ids"], attention_mask=mask).last_hidden_state
        return pool_tokens(states, mask, pooling)

    return TextModel(embed, partial(_fits, tokenizer, length))
