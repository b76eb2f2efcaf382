"""The options of `report`."""

from typing import Any

from vlssl.options.base import Options, UserPath, device_option, option, output_option
from vlssl.options.data import ENCODING_HELP, model_images_option
from vlssl.runtime.defaults import REPORT_HEATMAPS

MIN_REPORT_SAMPLE = 4


class ReportOptions(Options):
    """Every argument of `vlssl.report` except the model."""

    output: UserPath | None = output_option(
        "The page to write. By default it is report.html in the model's folder.", "FILE"
    )
    data: Any = model_images_option()
    sample: int | None = option(
        None, "Look at only this many of the training images.", least=MIN_REPORT_SAMPLE, value_name="N"
    )
    heatmaps: int = option(REPORT_HEATMAPS, "Draw at most this many heat maps.", least=0, value_name="N")
    encoding: str | None = option(None, ENCODING_HELP, value_name="NAME")
    device: str = device_option()
