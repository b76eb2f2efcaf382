"""How many images overlap a held-out set. Summaries, model cards, reports and `inspect` all say this."""

from typing import Self

from vlssl.data.collection import Data, OverlapKind, counted
from vlssl.storage.stored import Stored


class OverlapCounts(Stored):
    """Each training image counts once, under the first kind that applies.

    Attributes:
        exact_copies: Training images with the bytes of a test or validation image.
        near_copies: Those that show the picture of one, or None if such copies were not sought.
        same_group: Those that share a group with one.
        labelled: How many of all those had a label.
        validation_copies: Validation images that are copies of test images.
        kept: Whether they were all used even so, to keep a published split as it is.
    """

    exact_copies: int
    near_copies: int | None
    same_group: int
    labelled: int
    validation_copies: int
    kept: bool

    @classmethod
    def of(cls, data: Data) -> Self | None:
        """None if the data has no held-out images, or was not checked."""
        overlap = data.overlap
        if overlap is None:
            return None
        in_train = [match for match in overlap.matches if match.split == "train"]
        kinds = [match.kind for match in in_train]
        return cls(
            exact_copies=kinds.count(OverlapKind.EXACT),
            near_copies=kinds.count(OverlapKind.NEAR) if overlap.sought_near_copies else None,
            same_group=kinds.count(OverlapKind.GROUP),
            labelled=sum(match.is_labelled for match in in_train),
            validation_copies=len(overlap.matches) - len(in_train),
            kept=overlap.is_kept,
        )

    def sentences(self) -> list[str]:
        """What was found and what became of it, or nothing if there is no overlap."""
        counts = {
            "{:,} with the same content": self.exact_copies,
            "{:,} with the same picture in another file format, size or quality": self.near_copies or 0,
            "{:,} in the same group": self.same_group,
        }
        verb = "Kept" if self.kept else "Left out"
        sentences = []
        if total := sum(counts.values()):
            kinds = "; ".join(text.format(count) for text, count in counts.items() if count)
            sentences.append(
                f"{verb} {counted(total, 'training image')} ({self.labelled:,} labelled) "
                f"{'despite' if self.kept else 'for'} overlap with the test or validation images: {kinds}."
            )
        if self.validation_copies:
            count = counted(self.validation_copies, "validation image")
            sentences.append(f"{verb} {count} of which the test set has a copy.")
        if sentences and self.kept:
            sentences.append("The splits stay as they were published, or as the run began with them.")
        return sentences
