"""The options of `threshold`."""

from typing import Self

from pydantic import model_validator

from vlssl.options.audit import Share
from vlssl.options.base import Options, device_option, option
from vlssl.options.data import ENCODING_HELP, LABEL_COLUMN_HELP, PATH_COLUMN_HELP
from vlssl.runtime.errors import VlsslError

DEFAULT_CONFIDENCE = 0.95
READING_OPTIONS = ("split", "path_column", "label_column", "group_column", "group_level", "encoding")
_SAMPLE_SECTION = "The labelled sample"


class ThresholdOptions(Options):
    """Every argument of `vlssl.threshold` except the model and the images."""

    class_name: str | None = option(None, "The class.", flags=("--class",), value_name="CLASS")
    recall: Share | None = option(
        None, "The share of the class's images that must be found, such as 95%.", value_name="SHARE"
    )
    precision: Share | None = option(
        None, "The share of the images given the class that must be right, such as 95%.", value_name="SHARE"
    )
    confidence: Share | None = option(
        None,
        f"How sure it must be that the target is met. The default is {DEFAULT_CONFIDENCE:.0%}.",
        value_name="SHARE",
    )
    save: bool = option(True, "Store the threshold with the model. Give --no-save to see only what it costs.")
    remove: bool = option(False, "Remove the thresholds of --class, or else all of them.")
    renew: bool = option(
        False, "Choose again the thresholds that have lapsed, because the model has changed."
    )
    audit: str | None = option(
        None,
        "The audit whose labels to use, such as audit-2. By default it is the latest that has any, or else "
        "the project's test set.",
        section=_SAMPLE_SECTION,
        value_name="NAME",
    )
    for_pool: bool = option(
        False,
        "Meet the target only on the model's own pool, and not on new images. It needs no refits.",
        section=_SAMPLE_SECTION,
    )
    split: str | None = option(
        None, "The split to use. By default it is the test split.", section=_SAMPLE_SECTION
    )
    path_column: str | None = option(None, PATH_COLUMN_HELP, section=_SAMPLE_SECTION)
    label_column: str | None = option(None, LABEL_COLUMN_HELP, section=_SAMPLE_SECTION)
    group_column: str | None = option(
        None, "The column of a table that names groups, or 'none'.", section=_SAMPLE_SECTION
    )
    group_level: int | None = option(
        None, "The folder that names an image's group.", section=_SAMPLE_SECTION, value_name="N"
    )
    encoding: str | None = option(None, ENCODING_HELP, section=_SAMPLE_SECTION, value_name="NAME")
    fast: bool = option(False, "Choose the threshold for the cheaper arithmetic of `predict --fast`.")
    device: str = device_option()

    @property
    def has_target(self) -> bool:
        return bool(self.recall or self.precision)

    @model_validator(mode="after")
    def _check_one_action(self) -> Self:
        if self.has_target + self.remove + self.renew > 1:
            raise VlsslError("Give only one of a target, --remove and --renew.")
        if self.has_target and self.class_name is None:
            raise VlsslError("Say which class the target is for, with --class.")
        if self.class_name is not None and not (self.has_target or self.remove):
            raise VlsslError("Give the class a target, such as --recall 95% or --precision 95%.")
        if self.confidence is not None and (self.confidence < 0.5 or not self.has_target):
            raise VlsslError("--confidence needs a target, and must be at least 50%.")
        return self
