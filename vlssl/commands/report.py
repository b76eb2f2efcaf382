"""`vlssl report`, and `vlssl.report`."""

from pathlib import Path
from typing import Any

from vlssl.options.base import documented_with
from vlssl.options.report import ReportOptions
from vlssl.project.saved_model import Model, as_saved_model
from vlssl.reports.page import write_report
from vlssl.reports.templates import HTML_SUFFIXES
from vlssl.storage.files import check_suffix


@documented_with(ReportOptions)
def report(model: Model, **keywords: Any) -> Path:
    """Write an HTML page that shows what a model has learnt, and where it may be wrong.

    Args:
        model: A `Classifier`, or the folder of a model, a fit or a training run.

    Returns:
        The path of the page.
    """
    options = ReportOptions.of(**keywords)
    if options.output:
        check_suffix(options.output, "The report", *HTML_SUFFIXES)
    saved = as_saved_model(model, options.device)
    return write_report(
        saved,
        options.output,
        data=options.data,
        sample=options.sample,
        encoding=options.encoding,
        n_heatmaps=options.heatmaps,
    )
