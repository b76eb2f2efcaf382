"""What a saved model remembers of the text model whose space it shares."""

from pydantic import BaseModel


class TextSide(BaseModel, frozen=True):
    """It holds no weights. The text model is loaded only when the model is asked by name.

    Attributes:
        model: The name or folder of the image-text model.
        weights: The hash of its weights, or None if that is not known.
        prompt: The template for a class's name.
        descriptions: Those that the model's own classes were given, by class.
        tower: For a probe, which of its encoders is that model's image tower.
    """

    model: str
    weights: str | None
    prompt: str
    descriptions: dict[str, str] = {}
    tower: int | None = None
