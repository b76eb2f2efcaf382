"""What a saved model remembers of the text model whose space it shares."""

from typing import Any, Self

from pydantic import BaseModel

from vlssl.models.revisions import remembered_weights_hash, with_absolute_folder
from vlssl.options.bank import TextPooling


class TextSide(BaseModel, frozen=True):
    """It holds no weights. The text model is loaded only when the model is asked by name.

    Attributes:
        model: The name or folder of the image-text model.
        weights: The hash of its weights, or None if that is not known.
        prompt: The template for a class's name, or several.
        pooling: How a class's several texts become one vector.
        descriptions: Those that the model's own classes were given, by class.
        tower: For a probe, which of its encoders is that model's image tower.
    """

    model: str
    weights: str | None
    prompt: str | list[str]
    pooling: TextPooling = "mean"
    descriptions: dict[str, str] = {}
    tower: int | None = None

    @classmethod
    def of(cls, model: str, **fields: Any) -> Self:
        """For `model` with the weights that it has now. It will be found from any working folder."""
        return cls(model=with_absolute_folder(model), weights=remembered_weights_hash(model), **fields)

    @property
    def prompts(self) -> tuple[str, ...]:
        return (self.prompt,) if isinstance(self.prompt, str) else tuple(self.prompt)
