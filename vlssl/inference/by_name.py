"""Classifying among names that are given at prediction, which the model may never have been given."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from vlssl.inference.shared_space import image_vectors, name_vectors, text_side_of
from vlssl.models.aligned_head import TEXT_SCALE, AlignedHead
from vlssl.models.heads import COSINE_SCALE
from vlssl.models.network import Network
from vlssl.models.patch_head import PatchHead
from vlssl.models.probe_head import ProbeHead
from vlssl.models.task import MultiLabel
from vlssl.readers.classes.limit import check_class_count
from vlssl.readers.classes.lists import ListedClasses
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.names import clean_name, names_can_guide
from vlssl.runtime.console import warn
from vlssl.runtime.defaults import PROBE_PROMPT
from vlssl.runtime.errors import VlsslError


class NamedHead(nn.Module):
    """Logits (images, names). The texts decide whether a new name wins, and the model ranks its own classes.

    The model's logits for the known names are shifted, so that their largest equals the largest text logit
    among those names. If every name is known, the probabilities are thus the model's own, renormalised.

    Args:
        own_logits: The model's logits (images, classes) for features (images, width).
        text_logits: The scaled cosines (images, names) for those features, or None if every name is known.
        known: The model's class for each name that is one of them, by the name's position.
        patches: The model's detectors for those names, if it has any. Only heat maps need them.
    """

    def __init__(
        self,
        own_logits: Callable[[Tensor], Tensor],
        text_logits: Callable[[Tensor], Tensor] | None,
        known: dict[int, int],
        patches: PatchHead | None = None,
    ) -> None:
        super().__init__()
        self.patches = patches
        self.own_logits = own_logits
        self.text_logits = text_logits
        self.positions = nn.Buffer(torch.tensor(list(known), dtype=torch.long))
        self.own_classes = nn.Buffer(torch.tensor(list(known.values()), dtype=torch.long))

    def forward(self, features: Tensor) -> Tensor:
        own = self.own_logits(features)[:, self.own_classes]
        if self.text_logits is None:
            return own
        logits = self.text_logits(features)
        if not len(self.positions):
            return logits
        shift = logits[:, self.positions].amax(1, keepdim=True) - own.amax(1, keepdim=True)
        return logits.index_copy(1, self.positions, own + shift)


def named_head(model: Network, listed: ListedClasses) -> NamedHead:
    """A head that chooses among `listed`. Only a new name needs the text model."""
    side = text_side_of(model)
    if isinstance(model.task, MultiLabel):
        raise VlsslError(
            "A multi-label model cannot be asked by name, because a new class would have no threshold. "
            "Add the class with `vlssl fit --classes`."
        )
    if len(listed.names) < 2:
        raise VlsslError(f"{listed.names[0]!r} would be every image's class. Give two or more classes.")
    check_class_count(len(listed.names), "The list of classes")
    known = _known_classes(model, listed.names)
    patches = None
    if isinstance(model.head, ProbeHead) and model.head.patches:
        patches = model.head.patches.renumbered(known, len(listed.names))
    if len(known) == len(listed.names):
        return NamedHead(model.logits, None, known, patches).to(model.device)

    trained_with = {
        listed.names[position]: side.descriptions.get(model.classes[own], "")
        for position, own in known.items()
    }
    descriptions = trained_with | listed.descriptions
    new = [name for position, name in enumerate(listed.names) if position not in known]
    _refuse_equal_texts(new, descriptions)
    _warn_of_doubtful_names(model, new, descriptions)
    texts = name_vectors(model, listed.names, descriptions)
    return NamedHead(model.logits, partial(_text_logits, model, texts), known, patches).to(model.device)


def _text_logits(model: Network, texts: Tensor, features: Tensor) -> Tensor:
    """Centred vectors lie further apart than an image-text model's own, and so take a lower scale."""
    scale = (model.head.scale or TEXT_SCALE) if isinstance(model.head, AlignedHead) else COSINE_SCALE
    return scale * image_vectors(model, features) @ texts.T


def _known_classes(model: Network, names: list[str]) -> dict[int, int]:
    """For each name that is a spelling of one of the model's classes, its position and that class."""
    own_classes = ClassList(model.classes)
    position_by_class: dict[int, int] = {}
    for position, name in enumerate(names):
        own = own_classes.index(name)
        if own is not None and position_by_class.setdefault(own, position) != position:
            first = names[position_by_class[own]]
            raise VlsslError(f"{first!r} and {name!r} are both the class {model.classes[own]!r}. Keep one.")
    return {position: own for own, position in position_by_class.items()}


def _refuse_equal_texts(new: list[str], descriptions: dict[str, str]) -> None:
    """Two spellings of one new name would share its probability, and so halve its confidence."""
    name_by_text: dict[tuple[str, str], str] = {}
    for name in new:
        first = name_by_text.setdefault((clean_name(name), descriptions.get(name, "")), name)
        if first != name:
            raise VlsslError(
                f"{first!r} and {name!r} are the same words, so a text model cannot tell them apart. "
                "Keep one, or describe each in a file of classes."
            )


def _warn_of_doubtful_names(model: Network, new: list[str], descriptions: dict[str, str]) -> None:
    own_classes = ClassList(model.classes)
    if misspelt := [name for name in new if own_classes.has_typo(name)]:
        warn(f"Taken as new, and so judged by the name alone: {own_classes.describe(misspelt)}.")
    has_own_prompt = not set(text_side_of(model).prompts) <= {PROBE_PROMPT, "{}"}  # as "the digit {}" is
    if not has_own_prompt and not names_can_guide([descriptions.get(name, name) for name in new]):
        warn("The new names seem to carry no meaning. Describe them in words, in a file of classes.")
