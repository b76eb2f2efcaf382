"""`vlssl report`, and `vlssl.report`."""

from pathlib import Path

from vlssl.readers.finding import Source
from vlssl.reports.page import write_report
from vlssl.reports.survey import Model, as_run
from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.errors import check_whole
from vlssl.storage.files import Place, as_path


def report(
    model: Model,
    *,
    output: Place | None = None,
    data: Source | None = None,
    sample: int | None = None,
    encoding: str | None = None,
    device: str = DEVICE,
) -> Path:
    """Write a page that shows what a model learnt and where to doubt it, and give its path."""
    if sample is not None:
        check_whole("sample", sample, 4)
    page = None if output is None else as_path(output)
    return write_report(as_run(model, device), page, data=data, sample=sample, encoding=encoding)
