"""The options of `suggest`."""

from typing import Any

from pydantic import model_validator

from vlssl.options.base import UserPath, option, output_option
from vlssl.options.data import model_images_option
from vlssl.options.fit import EmbeddingOptions

DEFAULT_ROUND_SIZE = 40


class SuggestOptions(EmbeddingOptions):
    """The inherited options are for images that have no model yet, and mean what they mean for `fit`."""

    number: int = option(
        DEFAULT_ROUND_SIZE, "How many images to pick.", least=1, flags=("--number", "-n"), value_name="N"
    )
    output: UserPath | None = output_option(
        "Where to write the round: a table to fill in, such as FILE.csv or FILE.xlsx, FILE.json for Label "
        "Studio, or a folder for copies that are sorted by guess.",
        "PATH",
    )
    data: Any = model_images_option()
    local_files: UserPath | None = option(
        None,
        "For Label Studio: link to the files under this document root, in place of embedding copies.",
        value_name="ROOT",
    )

    @model_validator(mode="before")
    @classmethod
    def _default_encoders(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Here an empty list of encoders stands for the default ones."""
        return {name: value for name, value in given.items() if name != "encoders" or value}
