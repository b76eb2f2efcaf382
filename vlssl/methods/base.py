"""What a method is: a module that turns weak predictions into targets, and passes into losses."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from vlssl.data.batches import Batch
from vlssl.data.view_makers import Use, View
from vlssl.models.heads import LinearHead

Probability = Annotated[float, Field(ge=0, le=1)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=65_536)]
LABELLED = View(Use.ALL, labelled=True)  # the view "labelled", unless a method declares it

PAPERS_MOMENTUM = 0.999
LEAST_MOMENTUM = 0.5
MEMORIES_PER_RUN = 10  # a moving average in a short run remembers a tenth of it


def usual_momentum(steps: int) -> float:
    """The papers' 0.999, or a memory of a tenth of the run if that is shorter."""
    return min(PAPERS_MOMENTUM, max(LEAST_MOMENTUM, 1 - MEMORIES_PER_RUN / steps))


@dataclass(frozen=True)
class Setup:
    """What is known of a run before it starts."""

    classes: int
    pool_size: int
    steps: int
    batch_size: int  # unlabelled images in one call of `select`
    width: int = 0  # of the features that the head sees
    labelled_batch_size: int = 0
    labels: tuple[int, ...] = field(default=(), repr=False)  # the given label of each labelled image
    text_width: int = 0  # of the text bank, if there is one
    cached: bool = False  # whether cached features stand in for pixels
    head: LinearHead | None = None
    never_drawn: int = 0  # how many pool images no batch holds, with data.labelled_in_pool off

    def momentum(self, given: float | None) -> float:
        """`given`, or for None the momentum that suits the run's length."""
        return usual_momentum(self.steps) if given is None else given

    def ramp(self, step: int, share: float = 0.4) -> float:
        """From 0 to 1 over the first `share` of the run."""
        return min(1.0, step / (share * self.steps)) if share else 1.0

    def class_counts(self) -> Tensor:
        """How many labels each class has. A class that has only its name counts as having one."""
        return torch.tensor(self.labels, dtype=torch.long).bincount(minlength=self.classes).clamp_min(1)

    def new_head(self) -> LinearHead:
        """A second head, which starts as the model's own does."""
        return deepcopy(self.head) if self.head else LinearHead(self.width, self.classes)


class Targets(NamedTuple):
    """For each unlabelled image: its pseudo-label, its weight and, for a soft target, its distribution."""

    labels: Tensor  # (images,)
    weights: Tensor  # (images,)
    soft: Tensor | None = None  # (images, classes)


class Seen(NamedTuple):
    """The network's output for one view of the global batch. The rows of skipped images are zeros."""

    features: Tensor  # (images, width)
    logits: Tensor  # (images, classes)


class TextRows(NamedTuple):
    """What a text loss compares: the labelled and the pseudo-labelled images, and each class's text."""

    features: Tensor  # (rows, width)
    labels: Tensor  # (rows,)
    weights: Tensor  # (rows,)
    texts: Tensor  # the bank after the trained projector, classes × width
    bank: Tensor  # as the text model gave it
    similarity: Tensor  # rows × classes: the cosines over guidance.temperature
    usual_loss: Tensor  # the one that guidance.loss names


class Step(Protocol):
    """What a method may look at. Reading runs nothing: only `run` and `activation_maps` use the encoder."""

    batch: Batch  # this process's part
    number: int  # of the step, from 0
    labels: Tensor  # the labelled images' classes
    index: Tensor  # the unlabelled images' places in the pool
    notes: dict[str, Any]  # for what one hook leaves to a later one in the same step

    @property
    def seen(self) -> Mapping[str, Seen]:
        """The views that have had their pass so far, by name."""

    @property
    def labelled_index(self) -> Tensor:
        """The labelled images' places in `Setup.labels`."""

    @property
    def pixel_scale(self) -> Tensor:
        """What the encoder divides each channel by."""

    def pixels(self, view: str) -> Tensor:
        """(images, 3, height, width) from 0 to 255, or (images, width) if features are cached."""

    def run(self, pixels: Tensor, wanted: Tensor | None = None, *, teacher: bool = False) -> Seen:
        """A forward pass over pixels that the method made, with a gradient that reaches back to them.

        BatchNorm's statistics stay as they are. If the labelled view has no pass with gradient, they follow
        the first such pass here instead.

        Args:
            pixels: Of the global batch, shaped as `pixels` gives them.
            wanted: A mask of the images that need a pass. The others may be skipped.
            teacher: Whether to run without gradient, and through the averaged teacher if there is one.
        """

    def classify(self, features: Tensor) -> Tensor:
        """The logits (images, classes) of the model's head for `features` (images, width)."""

    def activation_maps(self, view: str, classes: Tensor) -> Tensor:
        """Where each image shows its class in `classes`, as maps (images, height, width) that sum to 1.

        A map is gradient times activation at the last tokens. For a CNN that is the class activation map.
        """


def histogram(labels: Tensor, weights: Tensor, classes: int) -> Tensor:
    """The sum of the weights of each class. Unlike `bincount`, it does not wait for the device."""
    return weights @ (labels[:, None] == torch.arange(classes, device=labels.device)).to(weights.dtype)


class Method(nn.Module):
    """Keyword-only arguments of `__init__` are the method's recipe keys, and its state lives in buffers.

    Every tensor that a method is given covers the global batch, and its random draws are the same on every
    process. Its parameters learn with the head, unless they are frozen.
    """

    # Beside "labelled". The probabilities for `select` are those of "weak". Views are drawn independently.
    views: ClassVar[Mapping[str, View]] = {"weak": View(Use.TEACHER), "strong": View(strong=True)}
    student_view: ClassVar[str | None] = "strong"  # the one that `loss` trains towards the targets
    default_weight: ClassVar[float] = 1.0  # λ_u
    gives_pseudo_labels: ClassVar[bool] = True  # whether text guidance may use the targets
    needs_pixels: ClassVar[bool] = False  # whether cached features are not enough
    # Whether it never draws, reads a tensor's value or uses the step's number, so that a graph can replay it.
    replayable: ClassVar[bool] = False
    # Whether a hook that is given the step may read "weak", which then has a pass under a frozen teacher too.
    reads_weak_view: ClassVar[bool] = True
    teacher_decay: float | None = None  # with one, the teacher is a moving average of the student

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup

    @classmethod
    def uses_pool(cls) -> bool:
        """Whether any of its views is of unlabelled images."""
        return any(not view.labelled for view in cls.views.values())

    def select(self, probs: Tensor, index: Tensor, step: int) -> Targets:
        """Choose the pseudo-labels and their weights. By default each image gets its likeliest class and 1.

        Args:
            probs: (images, classes), from the weak view, without gradient.
            index: (images,), their indices in the pool.
            step: The step's number, from 0.
        """
        return Targets(probs.argmax(1), torch.ones_like(probs[:, 0]))

    def loss(self, logits: Tensor, targets: Targets, step: int) -> Tensor:
        """L_u = mean(w · CE(z, ŷ)), over all images, as in FixMatch.

        `logits` (images, classes) are the student view's. Those of an image with weight 0 may be zeros.
        """
        target = targets.labels if targets.soft is None else targets.soft
        return (targets.weights * F.cross_entropy(logits, target, reduction="none")).mean()

    def extra_losses(self, logits: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Further terms by name, already weighted."""
        return {}

    def statistics(self) -> dict[str, Tensor]:
        """Numbers to log at each step."""
        return {}

    def choose_targets(self, probs: Tensor, step: Step) -> Targets:
        """`select`, for a method that needs more than the probabilities. It runs without gradient."""
        return self.select(probs, step.index, step.number)

    def further_losses(self, step: Step, targets: Targets) -> dict[str, Tensor]:
        """`extra_losses`, with every view at hand.

        A term called "labelled" replaces the labelled cross-entropy. One whose name begins with "unlabelled"
        is multiplied by λ_u.
        """
        return {}

    def text_loss(self, rows: TextRows, step: Step) -> Tensor:
        """L_c, before guidance.weight."""
        return rows.usual_loss

    def after_update(self) -> None:
        """Called without gradient after each step of the optimiser."""

    def predicting_head(self) -> nn.Linear | None:
        """A head from `Setup.new_head` that is scored and saved in place of the model's."""
        return None
