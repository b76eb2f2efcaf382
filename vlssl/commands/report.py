"""`vlssl report`, and `vlssl.report`."""

from pathlib import Path

from vlssl.readers.finding import Source
from vlssl.reports.page import write_report
from vlssl.reports.saved_model import Model, as_saved_model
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
    """Write a page that shows what a model learnt and where to doubt it, and give its path.

    Args:
        model: A `Classifier`, or the folder of a model, a fit or a run.
        output: The page to write, by default report.html in that folder.
        data: The images, if they are not where the model found them.
        sample: How many training images to look at.
        encoding: That of a table in `data`.
        device: "auto", "cpu", "cuda", "cuda:1" or "mps".
    """
    if sample is not None:
        check_whole("sample", sample, 4)
    page = None if output is None else as_path(output)
    return write_report(as_saved_model(model, device), page, data=data, sample=sample, encoding=encoding)
