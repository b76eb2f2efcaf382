"""The options of `fit`, which are also those that a project remembers.

To add one, declare a field here and use it in `vlssl.commands.fit`. The command line, `help(vlssl.fit)`,
`vlssl label` and the project's run.json take it from the declaration. Projects store options by these names,
so renaming a field needs a step in `vlssl.storage.migrations.projects`.
"""

import os
from collections.abc import Mapping
from typing import Any, Self

from pydantic import field_validator

from vlssl.options.base import UserPath, device_option, option, output_option
from vlssl.options.data import DATA_SECTION, DataOptions
from vlssl.runtime.defaults import (
    MAX_PATCH_RESOLUTION,
    MIN_PATCH_RESOLUTION,
    PATCH_RESOLUTION,
    PROBE_ENCODERS,
    PROBE_PROMPT,
    SEED,
)
from vlssl.runtime.errors import VlsslError

MIN_STUDENT_SIZE = 4  # pixels
MAX_SEED = 2**32 - 1  # the largest that NumPy's global generator takes

MODEL_SECTION = "Model"
STUDENT_SECTION = "Fast, small and tuned models"
PROJECT_SECTION = "Project"


class EmbeddingOptions(DataOptions):
    """How to read images and embed them. `fit`, `label` and `suggest` share these."""

    prompt: str = option(
        PROBE_PROMPT,
        "The text that describes a class, with {} for its name, as in 'a satellite photo of {}'.",
        section=MODEL_SECTION,
        value_name="TEXT",
        describes_model=True,
    )
    encoders: tuple[str, ...] = option(
        PROBE_ENCODERS,
        "A pretrained encoder, by its name or folder, in place of SigLIP2 and DINOv2.",
        section=MODEL_SECTION,
        flags=("--encoder",),
        describes_model=True,
        value_name="NAME",
        may_be_path=True,
    )
    text_model: str | None = option(
        None,
        "For encoders that read no text: a text model, by its name or folder, that tells from the names "
        "which classes should look alike.",
        single_label_only=True,
        section=MODEL_SECTION,
        value_name="NAME",
        may_be_path=True,
    )
    details: bool | None = option(
        None,
        "Add an encoder that sees small details. By default it is added if the images all look alike.",
        single_label_only=True,
        section=MODEL_SECTION,
    )
    patches: bool | None = option(
        None,
        "Score every patch of the frame, to find small things anywhere in it. By default that is tried if "
        "the images look alike or the model does badly, and kept if it does better on held-out labels.",
        section=MODEL_SECTION,
    )
    patch_resolution: int | None = option(
        None,
        "The patch model sees as many pixels as a square of this side holds, in the frame's own shape. "
        f"The default is {PATCH_RESOLUTION}, with more for large frames and less for small ones.",
        least=MIN_PATCH_RESOLUTION,
        most=MAX_PATCH_RESOLUTION,
        section=MODEL_SECTION,
        value_name="PIXELS",
    )
    fast: bool = option(
        False,
        "Embed with cheaper arithmetic and smaller images, at some cost in accuracy.",
        describes_model=True,
        section=MODEL_SECTION,
    )
    device: str = device_option()
    seed: int = option(
        SEED, "The seed of every random choice.", least=0, most=MAX_SEED, value_name="N", describes_model=True
    )

    @field_validator("text_model", mode="before")
    @classmethod
    def _text_model_as_text(cls, model: Any) -> Any:
        return os.fspath(model) if isinstance(model, os.PathLike) else model

    @field_validator("encoders", mode="before")
    @classmethod
    def _list_encoders(cls, encoders: Any) -> tuple[str, ...]:
        names = [encoders] if isinstance(encoders, str | os.PathLike) else list(encoders)
        if not names:
            raise VlsslError("The list of encoders is empty. Name one, or leave it out for the defaults.")
        return tuple(dict.fromkeys(map(str, names)))


class FitOptions(EmbeddingOptions):
    """Every argument of `vlssl.fit` except its source."""

    output: UserPath | None = output_option(
        "The folder of the project, which holds the model, its figures and your labels.", "FOLDER"
    )
    moved_to: Any = option(
        None,
        "Where a project's images are now, if they have moved.",
        section=PROJECT_SECTION,
        value_name="SOURCE",
        remembered=False,
    )
    forget: tuple[str, ...] = option(
        (),
        "An option that the project should no longer remember, such as test, or an earlier source of labels "
        "whose labels it should take back.",
        section=PROJECT_SECTION,
        value_name="NAME",
        remembered=False,
    )
    other: str | None = option(
        None,
        "The label that your data gives to images that belong to none of the classes.",
        names_classes=True,
        single_label_only=True,
        section=DATA_SECTION,
        value_name="NAME",
    )
    shares: Any = option(
        None,
        "How common each class is (the class prior), as in 'robin=70%,wren=20%', or 'equal'. "
        "By default it is estimated.",
        names_classes=True,
        single_label_only=True,
        section=DATA_SECTION,
    )
    batches: tuple[str, ...] = option(
        (),
        "A folder or table of those of your images that come from another source, such as a second camera. "
        "By default such sources are sought.",
        section=DATA_SECTION,
        flags=("--batch",),
        value_name="PATH",
        may_be_path=True,
    )
    max_pool: int | None = option(
        None,
        "Learn from at most this many unlabelled images, and label the others with a fast model. "
        "By default a pool of over 10,000 images is sampled.",
        describes_model=True,
        least=0,
        section=MODEL_SECTION,
        value_name="N",
    )
    max_loss: float | None = option(
        None,
        "Make the fastest model that loses at most about this many points of accuracy. With 0, the full "
        "model is kept. The default is 1 if the pool is sampled, and otherwise 0.",
        least=0,
        most=100,
        section=STUDENT_SECTION,
        value_name="POINTS",
        single_label_only=True,
    )
    small: bool = option(
        False,
        "Distil the model into a small, fast one, and report what that costs.",
        section=STUDENT_SECTION,
        single_label_only=True,
    )
    tune: bool = option(
        False,
        "Also fine-tune one encoder, and use it if it is clearly better.",
        section=STUDENT_SECTION,
        single_label_only=True,
    )
    student: str | None = option(
        None,
        "The small encoder of --max-loss, --small or --tune, in place of the default.",
        needs=("tune", "small", "max_loss"),
        section=STUDENT_SECTION,
        value_name="NAME",
        may_be_path=True,
    )
    student_size: int | None = option(
        None,
        "The side of that encoder's input images, in pixels.",
        needs=("tune", "small", "max_loss"),
        least=MIN_STUDENT_SIZE,
        section=STUDENT_SECTION,
        value_name="N",
    )
    steps: int | None = option(
        None,
        "The number of fine-tuning steps. The default depends on the device.",
        needs=("tune",),
        least=1,
        section=STUDENT_SECTION,
        value_name="N",
    )

    @field_validator("student", mode="before")
    @classmethod
    def _path_as_text(cls, student: Any) -> Any:
        return os.fspath(student) if isinstance(student, os.PathLike) else student

    @field_validator("batches", mode="before")
    @classmethod
    def _list_batches(cls, batches: Any) -> Any:
        batches = [batches] if isinstance(batches, str | os.PathLike) else batches
        if not isinstance(batches, list | tuple) or not all(
            isinstance(x, str | os.PathLike) for x in batches
        ):
            raise VlsslError("--batch takes the path of a folder or a table, or a list of such paths.")
        return tuple(map(os.path.expanduser, batches))

    @field_validator("forget", mode="before")
    @classmethod
    def _list_forgotten(cls, forget: Any) -> tuple[str, ...]:
        return tuple(map(str, [forget] if isinstance(forget, str | os.PathLike) else forget))

    @classmethod
    def remembered_name(cls, word: str) -> str | None:
        """The remembered option that a word such as `max-pool` or `max_pool` means, if it means one."""
        for name in cls.model_fields:
            if cls.traits(name).remembered and word.lstrip("-") in (name, cls.flag(name).lstrip("-")):
                return name
        return None

    @classmethod
    def names_needing(cls, switch: str) -> list[str]:
        """The options that belong to a switch such as `tune`."""
        return [name for name in cls.model_fields if switch in cls.traits(name).needs]

    def over(self, remembered: Mapping[str, Any]) -> Self:
        """These options, completed by those that a project remembers, and checked as a whole."""
        given = self.given()
        dropped = set(map(self.remembered_name, self.forget))
        if "group_column" in given or "group_level" in given:
            dropped |= {"group_column", "group_level"}
        for switch in ("small", "tune", "max_loss"):
            is_turned_off = switch in dropped or (switch in given and not given[switch])
            if remembered.get(switch) and is_turned_off:
                dropped |= set(self.names_needing(switch))
        kept = {name: value for name, value in remembered.items() if name not in dropped}
        options = self.of(**(kept | given))
        options._check_combination()
        return options

    def _check_combination(self) -> None:
        """This cannot be a validator, because an option may need another that only the project remembers."""
        if self.small and self.tune:
            raise VlsslError("--small and --tune make different models. Give --no-small or --no-tune.")
        for switch in ("small", "tune"):
            if self.max_loss and getattr(self, switch):
                raise VlsslError(
                    f"--max-loss and --{switch} make different models. Give --no-{switch} or --max-loss 0."
                )
        for name in self.names_with("needs"):
            switches = self.traits(name).needs
            if getattr(self, name) is not None and not any(getattr(self, switch) for switch in switches):
                needed = " or ".join(map(self.flag, switches))
                raise VlsslError(f"{self.flag(name)} has no effect without {needed}. Add that, or remove it.")
        for name in self.names_with("single_label_only") if self.multi_label else ():
            if getattr(self, name):
                raise VlsslError(
                    f"{self.flag(name)} needs one class for each image, so it cannot go with --multi-label. "
                    f"Remove it, or give --forget {name} if the project remembers it."
                )
