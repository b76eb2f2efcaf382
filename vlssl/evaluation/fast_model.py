"""What `fit --max-loss` chose, as the summary stores it and as `fit`, the report and the card say it."""

from pathlib import PurePath

from vlssl.data.collection import counted
from vlssl.storage.stored import Stored


class Stage(Stored):
    """One stage of a fast model, and the share of the held-out images that it answered."""

    encoders: list[str]
    image_sizes: list[int]
    arithmetic: str
    is_probe: bool
    share: float

    def describe(self) -> str:
        """It names no folder, since the path of a local encoder could name a person or a project."""
        if self.is_probe:
            return f"the probe in {self.arithmetic}"
        (name,), (size,) = self.encoders, self.image_sizes
        details = "the details of " if name.startswith("details:") else ""
        short_name = PurePath(name.removeprefix("details:")).name
        return f"{details}{short_name} at {size} px in {self.arithmetic}"


class FastModel(Stored):
    """The stages, first to last, and their loss against the probe. Losses are in points of accuracy."""

    max_loss: float
    stages: list[Stage]
    expected_loss: float
    judged_images: int  # that the stages did not learn from

    def sentences(self) -> list[str]:
        limit = f"{self.max_loss:g} {'point' if self.max_loss == 1 else 'points'}"
        first, *later = self.stages
        if first.is_probe and first.arithmetic == "float32":
            return [f"No faster model was shown to stay within {limit} of the probe, so the probe is kept."]
        chosen = first.describe()
        if later:
            parts = [f"{stage.describe()} answers {stage.share:.0%}" for stage in later]
            chosen = f"a cascade: {chosen} answers the easiest {first.share:.0%}, and {', then '.join(parts)}"
        return [
            f"The fastest model within {limit} of the probe is {chosen}.",
            f"By its agreement with the probe on {counted(self.judged_images, 'held-out image')}, it is "
            f"expected to lose {self.expected_loss:.1f} points, if new images are like those.",
        ]
