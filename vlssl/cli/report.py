"""The command line of `vlssl report`."""

from typing import Any

from vlssl.cli.flags import Model, with_flags
from vlssl.options.report import ReportOptions
from vlssl.runtime.console import say


@with_flags(ReportOptions)
def report(model: Model, **options: Any) -> None:
    """Write an HTML page that shows what a model has learnt, and where it may be wrong."""
    from vlssl.commands import report as command

    say(f"The report is in {command.report(model, **options)}.")
