"""The finding that some of a fit's images come from a source that its labels do not represent."""

from vlssl.data.collection import counted
from vlssl.storage.stored import Stored


class ShiftedSource(Stored):
    """One such source.

    Attributes:
        name: That of its --batch, or None if it was found.
        labelled: How many of its `images` have a label.
        centred: Whether it was centred on the other images. If not, it seems to hold one class, or new ones,
            or the model is multi-label.
        expected_accuracy: The mean confidence that the model was given there. No label has checked it.
            It is None for a multi-label model, which does not adapt.
    """

    name: str | None
    images: int
    labelled: int
    centred: bool
    expected_accuracy: float | None


class Shift(Stored):
    """All such sources.

    Attributes:
        images: How many of the training images are theirs, and `share` which part that is.
        tested: How many test images are like them.
        beyond_sample: How many more are like them, in a large pool of which the probe saw only a sample.
    """

    images: int
    share: float
    tested: int
    beyond_sample: int = 0
    sources: list[ShiftedSource]

    def exception(self) -> str:
        """The words that follow an estimate."""
        return f"not covering the {counted(self.images + self.beyond_sample, 'image')} from another source"

    def sentences(self, *, has_estimate: bool, has_test: bool) -> list[str]:
        """What was found, which figures cover it, and what the model does there."""
        labelled = sum(source.labelled for source in self.sources)
        origin = "another source" if len(self.sources) == 1 else f"{len(self.sources)} other sources"
        labels = f"they have only {counted(labelled, 'label')}" if labelled else "no label represents them"
        sentences = [
            f"Of the training images, {self.images:,} ({self.share:.0%}) seem to come from {origin}, such as "
            f"another camera or place, and {labels}."
        ]
        if self.beyond_sample:
            sentences.append(self.beyond_sample_remark())
        if has_estimate:
            sentences.append("The estimate speaks only for the other images.")
        if has_test:
            count = f"{self.tested:,}" if self.tested else "none"
            sentences.append(f"Of the test images, {count} {'is' if self.tested < 2 else 'are'} like them.")
        return [*sentences, *self._on_adaptation()]

    def beyond_sample_remark(self) -> str:
        return f"Outside the sample, the pool holds {self.beyond_sample:,} more from another source."

    def _on_adaptation(self) -> list[str]:
        right = [each.expected_accuracy * each.images for each in self.sources if each.expected_accuracy]
        if not right:
            return ["A multi-label model does not adapt to them, so its confidence there may be too high."]
        confidence = sum(right) / self.images
        sentences = []
        if of_one_kind := sum(source.images for source in self.sources if not source.centred):
            subject = "They" if of_one_kind == self.images else f"{of_one_kind:,} of them"
            sentences.append(f"{subject} seem to be of one class, or of classes that you have not listed.")
        sentences.append(
            f"The probe has adapted to them, and its mean confidence there is {confidence:.0%}. "
            "That is a rough guess at its accuracy, which is lower if they hold new classes."
        )
        return sentences
