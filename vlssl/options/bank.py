"""The options of `bank`."""

import os
from typing import Any, Literal

from pydantic import field_validator

from vlssl.options.base import UserPath, device_option, option, output_option
from vlssl.options.data import DataOptions
from vlssl.runtime.defaults import PROBE_ENCODERS

TextPooling = Literal["mean", "max", "joined"]
TokenPooling = Literal["auto", "mean", "first", "last", "max"]

BANK_SECTION = "Bank"
COMPARISON_SECTION = "Comparison with the images"
WRITING_SECTION = "Writing descriptions"
INSTRUCTION = "Describe in one sentence what a {} looks like."
MAX_DESCRIPTIONS = 100  # of one class


class BankOptions(DataOptions):
    """Every argument of `vlssl.bank` except its source."""

    output: UserPath | None = output_option(
        "Save the bank in this .safetensors file, for a recipe's text.vectors.", "FILE"
    )
    page: UserPath | None = option(
        None, "Write the cosine matrices and the nearest names to this HTML file.", value_name="FILE"
    )
    models: tuple[str, ...] = option(
        (),
        "A text or image-text model, by its name or folder, in place of SigLIP2. "
        "The first makes the bank, and the others are compared with it.",
        section=BANK_SECTION,
        flags=("--model",),
        value_name="NAME",
    )
    vectors: tuple[str, ...] = option(
        (),
        "A saved bank or a file of your own vectors, to show or to compare. It comes after the models.",
        section=BANK_SECTION,
        value_name="FILE",
    )
    prompts: tuple[str, ...] = option(
        ("{}",),
        "The text around a class's name, with {} for the name. By default the name stands alone.",
        section=BANK_SECTION,
        flags=("--prompt",),
        value_name="TEXT",
    )
    descriptions: Any = option(
        None,
        "A class file whose descriptions replace any that --classes or the project gives.",
        section=BANK_SECTION,
        value_name="FILE",
    )
    pooling: TextPooling = option(
        "mean",
        "How a class's several texts become one vector: mean, max or joined.",
        section=BANK_SECTION,
    )
    token_pooling: TokenPooling = option(
        "auto",
        "How a language model's tokens become one vector: auto, mean, first, last or max.",
        section=BANK_SECTION,
    )
    centre: bool = option(False, "Subtract the mean of the classes from each vector.", section=BANK_SECTION)
    encoder: str | None = option(
        None,
        f"The image encoder for the class means. The default is {PROBE_ENCODERS[1]}, which has seen no text, "
        "or a project's last encoder.",
        section=COMPARISON_SECTION,
        value_name="NAME",
    )
    fast: bool | None = option(
        None, "Embed the images as `fit --fast` does. A project remembers this.", section=COMPARISON_SECTION
    )
    device: str = device_option()
    describe_with: str | None = option(
        None,
        "An instruction-tuned model, by its name or folder, that writes a description of each class.",
        section=WRITING_SECTION,
        value_name="NAME",
    )
    describe_to: UserPath | None = option(
        None,
        "The class file for those descriptions. The default is descriptions.yaml.",
        needs=("describe_with",),
        section=WRITING_SECTION,
        value_name="FILE",
    )
    instruction: str = option(
        INSTRUCTION,
        "What that model is asked, with {} for the name.",
        needs=("describe_with",),
        section=WRITING_SECTION,
        value_name="TEXT",
    )
    per_class: int = option(
        1,
        "How many descriptions it writes of each class. Several are sampled, with a fixed seed.",
        least=1,
        most=MAX_DESCRIPTIONS,
        needs=("describe_with",),
        section=WRITING_SECTION,
        value_name="N",
    )

    @field_validator("models", "vectors", "prompts", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(str, [given] if isinstance(given, str | os.PathLike) else given)))

    @field_validator("encoder", "describe_with", mode="before")
    @classmethod
    def _path_as_text(cls, name: Any) -> Any:
        return os.fspath(name) if isinstance(name, os.PathLike) else name
