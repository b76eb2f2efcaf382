"""The options of `suggest` and `report`. Those of `fit` are in `vlssl.project.options`."""

from typing import Any

from pydantic import model_validator

from vlssl.project.options import EmbeddingOptions
from vlssl.readers.options import ENCODING_HELP
from vlssl.runtime.options import Options, UserPath, device_option, option

DEFAULT_ROUND_SIZE = 40
MIN_REPORT_SAMPLE = 4


def _data_option() -> Any:
    return option(None, "A model's images, if they are not where it found them.", value_name="SOURCE")


class SuggestOptions(EmbeddingOptions):
    """The inherited options are for images that have no model yet, and mean what they mean for `fit`."""

    number: int = option(
        DEFAULT_ROUND_SIZE, "How many images to pick.", least=1, flags=("--number", "-n"), value_name="N"
    )
    output: UserPath | None = option(
        None,
        "Where to write the round: FILE.csv to fill in, FILE.json for Label Studio, or a folder for copies "
        "that are sorted by guess.",
        flags=("--output", "-o"),
        value_name="PATH",
    )
    data: Any = _data_option()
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


class ReportOptions(Options):
    output: UserPath | None = option(
        None,
        "The page to write. By default it is report.html in the model's folder.",
        flags=("--output", "-o"),
        value_name="FILE",
    )
    data: Any = _data_option()
    sample: int | None = option(
        None, "Look at only this many of the training images.", least=MIN_REPORT_SAMPLE, value_name="N"
    )
    encoding: str | None = option(None, ENCODING_HELP, value_name="NAME")
    device: str = device_option()
