"""The report at the end of `fit` and of training."""

from dataclasses import replace
from pathlib import Path

from vlssl.data.collection import Data
from vlssl.inference.classifier import Classifier
from vlssl.runtime import processes
from vlssl.runtime.console import say, warn
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.quoting import shell_words


def report_finished_run(
    folder: Path,
    device: str,
    *,
    model: Classifier | None = None,
    data: Data | None = None,
) -> None:
    """Write the report of the run in `folder`. The model is saved by now, so a failure is only a warning."""
    if not processes.is_main():
        return
    try:
        from vlssl.project.saved_model import open_saved_model
        from vlssl.reports.heatmaps import count_after_run
        from vlssl.reports.page import write_report

        saved = replace(open_saved_model(folder, device, model), distributed=False)  # the others have left
        page = write_report(saved, data=data, n_heatmaps=count_after_run(saved))
        say(f"The report is in {page}.")
    except Exception as error:
        why = error if isinstance(error, VlsslError) else f"{type(error).__name__}: {error}."
        again = shell_words("vlssl", "report", folder)
        warn(f"The model is saved, but its report is not. {why} To try again, run: {again}")
