"""The former home of `report_finished_run`, until its remaining users import it from `after_run`."""

from vlssl.reports.after_run import report_finished_run

__all__ = ["report_finished_run"]
