"""The options of `audit`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from vlssl.options.base import Options, UserPath, device_option, fast_option, option, output_option
from vlssl.options.data import ENCODING_HELP
from vlssl.runtime.defaults import SEED

SMALLEST_DEFAULT_SIZE = 200
DEFAULT_SIZE_PER_CLASS = 5
_BATCH_SECTION = "Drawing a sample"


def default_size(n_classes: int) -> int:
    return max(SMALLEST_DEFAULT_SIZE, DEFAULT_SIZE_PER_CLASS * n_classes)


def _read_percentage(value: Any) -> Any:
    if isinstance(value, str) and value.strip().endswith("%"):
        return float(value.strip()[:-1]) / 100
    if 1 < float(value) < 100:
        raise ValueError(f"give {float(value):g}% or {float(value) / 100:g}")
    return value


# Between 0 and 1, and given as 0.95 or as "95%".
Share = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_read_percentage)]


class AuditOptions(Options):
    """Every argument of `vlssl.audit` except the model and the images."""

    number: int | None = option(
        None,
        f"How many images the sample has in all. A larger number enlarges an audit. By default it is "
        f"{SMALLEST_DEFAULT_SIZE}, or {DEFAULT_SIZE_PER_CLASS} for each class if that is more.",
        least=1,
        flags=("--number", "-n"),
        value_name="N",
    )
    output: UserPath | None = output_option(
        "Write the images that have no answer yet to this sheet, such as FILE.csv or FILE.xlsx.", "FILE"
    )
    labels: Any = option(
        None, "Take answers from this table, such as a sheet that has moved.", value_name="FILE"
    )
    name: str | None = option(None, "The audit to continue, such as audit-2. By default it is the latest.")
    encoding: str | None = option(None, ENCODING_HELP, value_name="NAME")
    new: bool = option(False, "Draw a new sample, even if there is an audit already.", section=_BATCH_SECTION)
    group_column: str | None = option(
        None,
        "The column of a table that names the batch's groups, such as patients. By default the groups are "
        "found as they were for training. Give 'none' to use no groups.",
        section=_BATCH_SECTION,
    )
    group_level: int | None = option(
        None,
        "The folder that names an image's group: 1 is the folder that holds it.",
        section=_BATCH_SECTION,
        value_name="N",
    )
    seed: int = option(
        SEED, "The seed of the random sample.", least=0, section=_BATCH_SECTION, value_name="N"
    )
    fast: bool = fast_option()
    device: str = device_option()


class AuditCommandOptions(AuditOptions):
    """The command line's further options. In Python, these are methods of the audit."""

    width: Share | None = option(
        None,
        "Say how many more labels make the intervals this wide, such as 10% for ±5 points.",
        value_name="SHARE",
    )
    class_name: str | None = option(
        None,
        "With --width, the class that matters. By default all do.",
        flags=("--class",),
        value_name="CLASS",
    )
    json_file: UserPath | None = option(
        None, "Write the results to this JSON file.", flags=("--json",), value_name="FILE"
    )
    release: bool = option(False, "End the audit, and give its labels to the project to learn from.")
