"""Writing descriptions of classes with an instruction-tuned model, which runs on this machine."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml

from vlssl.data.collection import some
from vlssl.models.pretrained import fetch, fetch_network, hushed
from vlssl.readers.classes.names import clean_names
from vlssl.readers.common.text import tidy
from vlssl.runtime.console import track, warn
from vlssl.runtime.defaults import SEED
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.overwriting import guard, is_free, unused
from vlssl.storage.written import is_unedited, mark_as_written
from vlssl.text.models import is_decoder

SETTING = "--describe-with"
MAX_NEW_TOKENS = 60
REPEATED_TOKENS = 4  # no run of this many tokens comes twice, since small models fall into loops
SAMPLING = {"do_sample": True, "temperature": 0.8, "top_p": 0.95}
_SUFFIXES = (".yaml", ".yml")
_SENTENCE_END = re.compile(r"[.!?](?=\s|$)|[。！？]")


def describe_classes(
    classes: Sequence[str], model: str, instruction: str, per_class: int, device: torch.device
) -> dict[str, list[str]]:
    """Up to `per_class` different descriptions of each class. A single one is decoded greedily."""
    if "{}" not in instruction:
        raise VlsslError(f"--instruction {instruction!r} has no {{}} for the class name. Add it.")
    net, tokenizer = _load(model)
    net.to(device)
    decoding = SAMPLING | {"num_return_sequences": per_class} if per_class > 1 else {"do_sample": False}
    descriptions = {}
    for name, cleaned in track(list(zip(classes, clean_names(classes), strict=True)), "Describing"):
        inputs = _encode(instruction.replace("{}", cleaned), tokenizer).to(device)
        with hushed(), torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(SEED)  # for each class, so that its answers do not depend on the other classes
            tokens = net.generate(
                input_ids=inputs["input_ids"],
                attention_mask=inputs["attention_mask"],
                max_new_tokens=MAX_NEW_TOKENS,
                no_repeat_ngram_size=REPEATED_TOKENS,
                **decoding,
            )
        if not net.config.is_encoder_decoder:  # a causal model's output begins with the question
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        answers = map(whole_sentences, tokenizer.batch_decode(tokens, skip_special_tokens=True))
        descriptions[name] = list(dict.fromkeys(filter(None, answers)))
    if silent := [repr(name) for name, texts in descriptions.items() if not texts]:
        warn(f"{model} wrote nothing about {some(silent)}. Try another --instruction or a larger model.")
    return descriptions


def whole_sentences(answer: str) -> str:
    """`answer` on one line, without an unfinished sentence at its end, unless that is all there is."""
    text = tidy(answer)
    return text[: max((end.end() for end in _SENTENCE_END.finditer(text)), default=None)]


def _load(model: str) -> tuple[Any, Any]:
    import transformers

    config = fetch(transformers.AutoConfig, model, SETTING)
    if type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING and config.is_encoder_decoder:
        loader = transformers.AutoModelForSeq2SeqLM
    elif is_decoder(config):
        loader = transformers.AutoModelForCausalLM
    else:
        raise VlsslError(f"{model} cannot write text. Give {SETTING} an instruction-tuned language model.")
    tokenizer = fetch(transformers.AutoTokenizer, model, SETTING)
    if is_decoder(config) and not tokenizer.chat_template:
        warn(f"{model} has no chat template, so it may continue the instruction instead of answering it.")
    return fetch_network(loader, model, SETTING), tokenizer


def _encode(question: str, tokenizer: Any) -> Any:
    if not tokenizer.chat_template:
        return tokenizer(question, return_tensors="pt")
    return tokenizer.apply_chat_template(
        [{"role": "user", "content": question}],
        add_generation_prompt=True,
        enable_thinking=False,  # a template that knows this key would spend every token on reasoning
        return_dict=True,
        return_tensors="pt",
    )


def check_class_file(path: Path) -> None:
    """Refuse to write over anything but unedited descriptions. Call this before the model runs."""
    if path.suffix.lower() not in _SUFFIXES:
        raise VlsslError(f"The descriptions are written as YAML, so {path} must end in .yaml. Rename it.")
    what = "as vlssl wrote it, so it may hold a person's work"
    guard(path, is_unedited, what, "Read it with --descriptions, or give --describe-to another name.")


def write_class_file(path: Path, descriptions: Mapping[str, list[str]], model: str, instruction: str) -> Path:
    """Write a file that `--classes` reads, and return its path: a new one, if `path` was edited meanwhile."""
    if not is_free(path, is_unedited):
        path = unused(path)
    comments = [
        f"These descriptions are model-written, by {model}. Check them before you rely on them.",
        f"The instruction: {instruction}",
    ]
    entries = [{"name": name, "description": texts} for name, texts in descriptions.items()]
    text = "".join(f"# {tidy(comment)}\n" for comment in comments)
    text += yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, width=float("inf"))
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8" if text.isascii() else "utf-8-sig")  # see `write_csv`
        mark_as_written(draft)
    return path
