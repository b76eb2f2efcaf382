"""Every key of a recipe, with its type, range and default. docs/recipes.md says what each means.

A changed default needs a line in `storage/migrations/settings.py`, so that stored runs keep the old one.
"""

import os
import re
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from vlssl.data.views import Framing
from vlssl.methods import Method, code_digest, find_method
from vlssl.objective.terms.alignment import EmbeddingAlignment
from vlssl.objective.terms.base import LossTerm, PoolTerm
from vlssl.objective.terms.distillation import Distillation
from vlssl.objective.wrong_labels import Treatment
from vlssl.options.bank import TextPooling, TokenPooling
from vlssl.runtime.defaults import PROBE_ENCODERS, PROBE_PROMPT
from vlssl.runtime.user_objects import UserObjects, is_object_name

FORMAT = 1
# Limits far above real use, so that a slip of the hand is refused before it exhausts the memory.
MOST_IMAGES = 65_536  # labelled, or unlabelled, in a step
ERRORS_BY_NAMES = ("near", "far", "ranked")  # of a synthetic teacher
_IMAGENET_STATISTICS = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_SCIENTIFIC = re.compile(r"[0-9]{1,20}(\.[0-9]*)?[eE]\+?[0-9]{1,2}")


def _place(text: str) -> str:
    if "\0" in text:
        raise ValueError("a path cannot hold a null character")
    return os.path.expanduser(text)


Count = Annotated[int, Field(ge=1)]
Steps = Annotated[int, Field(ge=1, le=10**9)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Ratio = Annotated[float, Field(ge=1)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Place = Annotated[str, AfterValidator(_place)]  # a path, or a name that may be one
Option = Annotated[int | float | list[int] | str, Field(union_mode="left_to_right")]


class Section(BaseModel):
    """Part of a recipe. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _allow_scientific_integers(cls, value: Any, convert: ValidatorFunctionWrapHandler) -> Any:
        """`steps: 1e3` is 1000. A key that takes the text as it is, such as a name, keeps it."""
        try:
            return convert(value)
        except ValidationError:
            if isinstance(value, str) and _SCIENTIFIC.fullmatch(value):
                return convert(f"{Decimal(value):f}")
            raise


class SectionWithObjects(Section):
    """A section that also holds the Python objects which its settings name. Copies and pickles keep them."""

    _objects: UserObjects = PrivateAttr(default_factory=dict)

    def model_post_init(self, objects: UserObjects | None, /) -> None:
        """`build_recipe` passes the objects as the context of `model_validate`."""
        self._objects = objects or {}

    @property
    def objects(self) -> UserObjects:
        return self._objects


class TermSettings(Section):
    """The base of a section that adds a term to the loss. `objective/terms/__init__.py` has an example."""

    term: ClassVar[type[LossTerm]]  # which takes the section's keys as keyword arguments


class DataSettings(SectionWithObjects):
    """Where the images are, which keep their labels, how the task is made harder, and the views."""

    source: Place
    unlabelled: Place | None = None
    val: Place | None = None
    test: Place | None = None
    classes: str | list[str] | dict[str, str] | None = None
    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    train_split: str | None = None
    test_split: str | None = None
    encoding: str | None = None
    labels_per_class: Count | None = None
    label_share: Annotated[float, Field(gt=0, le=1)] | None = None
    chosen_labels: Place | None = None
    labelled_indices: Place | None = None
    unlabelled_indices: Place | None = None
    label_imbalance: Ratio = 1.0
    pool_imbalance: Literal["same", "uniform", "reversed"] | float | None = None
    pool_per_class: Annotated[Count, Field(le=10**9)] | None = None
    outside: Place | None = None
    outside_classes: Count | list[str] | None = None
    outside_share: Share | None = None
    labelled_in_pool: bool = True
    all_labels: bool = False
    label_noise: Share = 0.0
    label_errors: Literal["any", "next"] = "any"
    split_seed: Seed | None = None
    max_test: Count | None = None
    framing: Framing = "uncropped"
    flip: bool = False
    flip_vertical: bool = False
    mild_crop: Annotated[float, Field(gt=0, le=1)] | None = None
    weak: str | None = None
    strong: str | None = None

    @property
    def pool_ratio(self) -> float | None:
        """The pool's first class over its last, negative if reversed. None leaves the pool as it is."""
        if isinstance(self.pool_imbalance, str):
            ratio = self.label_imbalance
            return {"same": ratio, "uniform": 1.0, "reversed": -ratio}[self.pool_imbalance]
        return self.pool_imbalance or (1.0 if self.pool_per_class else None)


class EncoderSettings(Section):
    """The student's encoder, and which of its parameters learn."""

    name: Place
    weights: Place = "pretrained"
    options: dict[str, Option] = {}
    image_size: Annotated[int, Field(ge=4, le=4096)] | None = None
    mean: Annotated[list[float], Field(min_length=3, max_length=3)] | None = None
    std: Annotated[list[Positive], Field(min_length=3, max_length=3)] | None = None
    tune: Literal["full", "lora", "last_blocks", "frozen"] = "full"
    blocks: Count = 4
    lora_rank: Annotated[Count, Field(le=4096)] = 8
    drop_path: Rate = 0.0
    norm_momentum: Annotated[float, Field(gt=0, le=1)] | None = None
    cached_views: Annotated[Count, Field(le=1000)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _normalise_user_module(cls, given: Any) -> Any:
        """A library's encoder brings its own statistics. A user's module has ImageNet's, unless given."""
        if not isinstance(given, dict) or not is_object_name(given.get("name")):
            return given
        return given | {key: usual for key, usual in _IMAGENET_STATISTICS.items() if given.get(key) is None}


class HeadSettings(Section):
    kind: Literal["linear", "text"] = "linear"
    scale: Positive = 20.0
    residual: bool = True
    init: Literal["random", "fitted", "names", "probe"] = "random"
    adapter: Annotated[Count, Field(le=65_536)] | None = None


class TextSettings(Section):
    """The model and the texts from which the bank of class embeddings is made."""

    model: Place = "openai/clip-vit-base-patch32"
    prompt: str | list[str] = "{}"
    descriptions: Place | None = None
    pooling: TextPooling = "mean"
    token_pooling: TokenPooling = "auto"
    vectors: Place | None = None
    centre: bool = False
    shuffle: bool = False

    @property
    def prompts(self) -> tuple[str, ...]:
        return (self.prompt,) if isinstance(self.prompt, str) else tuple(self.prompt)


class MethodSettings(SectionWithObjects):
    """Any further key is an argument of the method's class."""

    model_config = ConfigDict(extra="allow")

    name: str = "freematch"
    weight: Weight | None = None
    debias: Weight = 0.0

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def kind(self) -> type[Method]:
        return find_method(self.name, self.options, objects=self.objects)

    @property
    def code(self) -> str | None:
        """A hash of a user's own code, if the method has any."""
        return code_digest(self.name, self.options, self.objects)


class GuidanceSettings(Section):
    """SemiVisBooster's text losses. See `Guidance`."""

    weight: Positive = 1.0
    teds_weight: Weight = 0.01
    temperature: Positive = 0.07
    loss: Literal["class_aware", "symmetric", "all_classes"] = "class_aware"
    weak_rows: bool = False
    projector: Literal["trained", "frozen", "held"] = "trained"
    geometry_weight: Positive = 100.0


class DistillationSettings(TermSettings):
    """The probe's soft labels."""

    term = Distillation
    weight: Positive = 1.0
    temperature: Positive = 1.0


class AlignmentSettings(TermSettings):
    """The embedding that `text.model` gives each pool image."""

    term = EmbeddingAlignment
    weight: Positive = 8.0


class TokenEditSettings(Section):
    """TA-FixMatch's edits of the strong view's tokens. See `TokenEdits`."""

    weight: Share = 0.65
    mask_share: Rate = 0.1
    mask_strength: Positive = 1.5
    perturb_size: Weight = 0.1
    perturb_direction: Literal["gradient", "random"] = "gradient"
    shuffle_window: Annotated[int, Field(ge=0, le=4096)] = 4
    inject_share: Rate = 0.05
    inject_quantile: Share = 0.2
    stage: int = -2
    log_gradients: bool = False


class TeacherSettings(Section):
    """A frozen source of pseudo-labels, as in FixMatch_F."""

    kind: Literal["supervised", "model", "probe", "table", "synthetic", "transition"] = "supervised"
    steps: Steps | None = None
    path: Place | None = None
    student: Literal["pretrained", "teacher"] = "pretrained"
    accuracy: Share | None = None
    errors: Literal["near", "far", "ranked", "visual", "fixed", "any"] = "any"
    rank: Count | None = None
    text_model: Place | None = None
    encoder: Place = PROBE_ENCODERS[1]
    wrong_labels: Treatment = "keep"

    @property
    def is_synthetic(self) -> bool:
        """Whether its labels are made from the hidden ones."""
        return self.kind in ("synthetic", "transition")

    @property
    def reads_hidden_labels(self) -> bool:
        return self.is_synthetic or self.wrong_labels != "keep"

    @property
    def errs_by_names(self) -> bool:
        """Whether a text model decides where its errors go."""
        return self.kind == "synthetic" and self.errors in ERRORS_BY_NAMES


class HistorySettings(Section):
    """The log of every pseudo-label, which the report reads."""

    rows: Annotated[int, Field(ge=100, le=10**8)] = 1_000_000
    names: bool = True


class DiagnosticsSettings(Section):
    """What a finished run measures beside its accuracy."""

    features: Literal["labelled", "hidden"] | None = "labelled"
    text_model: Place | None = None


class ProbeSettings(Section):
    encoders: Annotated[list[str], Field(min_length=1)] = list(PROBE_ENCODERS)
    prompt: str = PROBE_PROMPT
    fast: bool = False


class OptimizerSettings(Section):
    name: Literal["adamw", "sgd", "soap"] = "adamw"
    lr: Positive = 1e-4
    head_lr: Positive | None = None
    schedule: Literal["cosine", "constant"] = "cosine"
    weight_decay: Weight = 0.0
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    decay_final_norm: bool = True
    momentum: Rate = 0.9
    clip: Positive | None = None


class TrainSettings(Section):
    steps: Steps = 1000
    warmup: Weight = 0.05
    batch_size: Annotated[Count, Field(le=MOST_IMAGES)] = 32
    unlabelled_ratio: Annotated[Positive, Field(le=MOST_IMAGES)] = 1.0
    labelled_weight: Positive = 1.0
    accumulate: Count = 1
    ema: Rate = 0.0
    ema_warmup: bool = True
    norm_batches: Annotated[int, Field(ge=0, le=10_000)] = 16
    select: Literal["last", "best"] = "last"
    save_every: Count = 1000
    eval_every: Count | None = None
    precision: Literal["auto", "fp32", "bf16", "fp16", "fp64"] = "auto"
    device: str = "auto"
    workers: Annotated[int, Field(ge=0, le=1024)] | None = None
    channels_last: bool = True
    compile: bool = False
    replay: bool = False
    device_views: bool = False
    decoded_gib: Weight = 32.0
    gradient_checkpointing: bool = False
    trackers: list[Literal["tensorboard", "wandb"]] = []
    compare: bool = False
    report: bool = True

    @property
    def warmup_steps(self) -> int:
        """A warm-up below 1 is a share of the steps, so it follows when they are overridden."""
        return round(self.warmup * self.steps if self.warmup < 1 else self.warmup)

    @property
    def unlabelled_batch_size(self) -> int:
        return max(1, round(self.batch_size * self.unlabelled_ratio))


class Recipe(SectionWithObjects):
    """All the settings of one run. `read_recipe` and `build_recipe` make and check one."""

    format: Annotated[Count, Field(le=FORMAT)] = FORMAT
    output: Place
    seed: Seed = 0
    data: DataSettings
    encoder: EncoderSettings
    head: HeadSettings = HeadSettings()
    text: TextSettings = TextSettings()
    method: MethodSettings = MethodSettings()
    guidance: GuidanceSettings | None = None
    distillation: DistillationSettings | None = None
    alignment: AlignmentSettings | None = None
    token_edits: TokenEditSettings | None = None
    teacher: TeacherSettings | None = None
    history: HistorySettings | None = None
    diagnostics: DiagnosticsSettings = DiagnosticsSettings()
    probe: ProbeSettings = ProbeSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    train: TrainSettings = TrainSettings()

    @property
    def user_module(self) -> Any:
        """The module or factory that a Python caller gave as `encoder.name`, or None."""
        return self.objects.get(self.encoder.name)

    @property
    def terms(self) -> dict[str, TermSettings]:
        """The sections that are on and that each add a `LossTerm`, by name."""
        return {name: section for name, section in self if isinstance(section, TermSettings)}

    @property
    def adds_to_loss(self) -> bool:
        """Whether the loss has any term beside the method's."""
        return bool(self.guidance or self.terms)

    @property
    def uses_pool(self) -> bool:
        """Whether a step has unlabelled images, for the method or for an added term."""
        for_terms = any(issubclass(section.term, PoolTerm) for section in self.terms.values())
        return for_terms or self.method.kind.uses_pool()

    @property
    def has_pseudo_labels(self) -> bool:
        """Whether a step has pseudo-labels: the method's, or else those that are distilled."""
        return self.method.kind.uses_pool() or bool(self.distillation)

    @property
    def has_projection(self) -> bool:
        """Whether the head projects the features into the text model's space."""
        return self.head.kind == "text" or bool(self.alignment)

    @property
    def needs_bank(self) -> bool:
        for_teacher = self.teacher and self.teacher.errs_by_names
        return bool(self.guidance or for_teacher or self.has_projection)

    @property
    def reads_hidden_labels(self) -> bool:
        return self.data.all_labels or bool(self.teacher and self.teacher.reads_hidden_labels)

    @property
    def needs_probe(self) -> bool:
        is_teacher = self.distillation or (self.teacher and self.teacher.kind == "probe")
        return self.head.init == "probe" or bool(is_teacher)


# The sections that are off unless a recipe mentions them. A supervised control has none of them.
OPTIONAL_SECTIONS = tuple(name for name, field in Recipe.model_fields.items() if field.default is None)
SECTIONS = tuple(name for name in Recipe.model_fields if name not in ("format", "output", "seed"))
