"""The finding that some of a fit's images come from a source that its labels do not represent."""

from vlssl.data.collection import counted
from vlssl.storage.stored import Stored


class ShiftedSource(Stored):
    """One such source.

    Attributes:
        name: That of its --batch, or None if it was found.
        labelled: How many of its `images` have a label.
        centred: Whether it was centred on the other images. If not, it seems to hold one class, or new ones.
        expected_accuracy: The mean confidence that the model was given there. No label has checked it.
    """

    name: str | None
    images: int
    labelled: int
    centred: bool
    expected_accuracy: float


class Shift(Stored):
    """Their `images` in all, their `share` of the training images, and how many test images are like them."""

    images: int
    share: float
    tested: int
    sources: list[ShiftedSource]

    @property
    def expected_accuracy(self) -> float:
        return sum(source.expected_accuracy * source.images for source in self.sources) / self.images

    def exception(self) -> str:
        """The words that follow an estimate."""
        return f"not covering the {counted(self.images, 'image')} from another source"

    def sentences(self, *, has_estimate: bool, has_test: bool) -> list[str]:
        """What was found, which figures cover it, and what the model does there."""
        labelled = sum(source.labelled for source in self.sources)
        origin = "another source" if len(self.sources) == 1 else f"{len(self.sources)} other sources"
        labels = f"they have only {counted(labelled, 'label')}" if labelled else "no label represents them"
        sentences = [
            f"Of the training images, {self.images:,} ({self.share:.0%}) seem to come from {origin}, such as "
            f"another camera or place, and {labels}."
        ]
        if has_estimate:
            sentences.append("The estimate speaks only for the other images.")
        if has_test:
            count = f"{self.tested:,}" if self.tested else "none"
            sentences.append(f"Of the test images, {count} {'is' if self.tested < 2 else 'are'} like them.")
        if of_one_kind := sum(source.images for source in self.sources if not source.centred):
            subject = "They" if of_one_kind == self.images else f"{of_one_kind:,} of them"
            sentences.append(f"{subject} seem to be of one class, or of classes that you have not listed.")
        sentences.append(
            f"The probe has adapted to them, and its mean confidence there is {self.expected_accuracy:.0%}. "
            "That is a rough guess at its accuracy, which is lower if they hold new classes."
        )
        return sentences
