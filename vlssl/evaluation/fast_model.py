"""What `fit --max-loss` chose, as the summary stores it and as `fit`, the report and the card say it."""

from pathlib import PurePath

from vlssl.data.collection import counted
from vlssl.storage.stored import Stored


class JudgedModel(Stored):
    """A candidate, with its estimated speed against the float32 probe's, and its loss if it stood alone."""

    encoders: list[str]
    image_sizes: list[int]
    arithmetic: str
    is_probe: bool
    is_aligned: bool
    estimated_speed_up: float
    expected_loss: float

    def describe(self) -> str:
        """It names no folder, since the path of a local encoder could name a person or a project."""
        if self.is_probe:
            return f"the probe in {self.arithmetic}"
        name, *of_patches = self.encoders
        short_name = PurePath(name.removeprefix("details:")).name
        words = f"{short_name} at {self.image_sizes[0]} px"
        if name.startswith("details:"):
            words = f"the details of {words}"
        if self.is_aligned:
            words = f"text-aligned {words}"
        if of_patches:
            words = f"{words} with the patch model"
        return f"{words} in {self.arithmetic}"


class Stage(JudgedModel):
    """One stage of a fast model, and the share of the held-out images that it answered."""

    share: float


class FastModel(Stored):
    """The stages, first to last, and their loss against the probe. Losses are in points of accuracy."""

    max_loss: float
    stages: list[Stage]
    expected_loss: float
    judged_images: int  # that the stages did not learn from
    candidates: list[JudgedModel]  # the fastest first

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
