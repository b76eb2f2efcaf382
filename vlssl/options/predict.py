"""The options of `predict`."""

from typing import Self

from pydantic import model_validator

from vlssl.options.base import Options, UserPath, device_option, fast_option, option, output_option
from vlssl.options.data import ENCODING_HELP
from vlssl.runtime.errors import VlsslError
from vlssl.storage.tables import FORMATS


class PredictOptions(Options):
    """Every argument of `vlssl predict` except the model and the images."""

    output: UserPath | None = output_option(
        f"The table to write: {FORMATS}. Without it, the rows are printed as CSV.", "FILE"
    )
    classes: str | None = option(
        None,
        "Choose among these names, which may be new to the model: separated by commas, or a file of names "
        "with optional descriptions.",
    )
    text_model_folder: UserPath | None = option(
        None, "With --classes, where the model's own text model is now, if it has moved.", value_name="FOLDER"
    )
    top_k: int = option(1, "List this many of the likeliest classes for each image.", least=1, value_name="N")
    min_confidence: float = option(
        0.0, "Leave an image's label empty if the confidence is below this.", least=0, most=1, value_name="P"
    )
    sort_into: UserPath | None = option(
        None,
        "Also copy each image into this folder, under its class or under 'none of these'.",
        value_name="FOLDER",
    )
    link: bool = option(False, "With --sort-into, make symbolic links in place of copies.")
    heatmaps: UserPath | None = option(
        None, "Also draw where the evidence lies in each image, into this folder.", value_name="FOLDER"
    )
    encoding: str | None = option(None, ENCODING_HELP, value_name="NAME")
    fast: bool = fast_option()
    device: str = device_option()

    @model_validator(mode="after")
    def _check_effects(self) -> Self:
        if self.link and not self.sort_into:
            raise VlsslError("--link has no effect without --sort-into. Add --sort-into FOLDER.")
        if self.text_model_folder and self.classes is None:
            raise VlsslError("--text-model-folder has no effect without --classes. Add --classes NAMES.")
        return self
