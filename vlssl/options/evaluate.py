"""The options of `evaluate`."""

from vlssl.options.base import Options, UserPath, device_option, fast_option, option, output_option
from vlssl.options.data import ENCODING_HELP, LABEL_COLUMN_HELP, PATH_COLUMN_HELP


class EvaluateOptions(Options):
    """Every argument of `vlssl.evaluate` except the model and the images."""

    output: UserPath | None = output_option("Write all the figures to this JSON file.", "FILE")
    path_column: str | None = option(None, PATH_COLUMN_HELP)
    label_column: str | None = option(None, LABEL_COLUMN_HELP)
    group_column: str | None = option(
        None,
        "The column of a table that names groups, such as patients. By default the groups are found as they "
        "were for training. Give 'none' to use no groups.",
    )
    group_level: int | None = option(
        None, "The folder that names an image's group: 1 is the folder that holds it.", value_name="N"
    )
    split: str | None = option(None, "The split to measure on. By default it is the test split.")
    encoding: str | None = option(None, ENCODING_HELP, value_name="NAME")
    fast: bool = fast_option()
    device: str = device_option()
