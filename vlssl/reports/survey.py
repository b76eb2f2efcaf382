"""The former names of what is now in `saved_model`, until their remaining users import it from there."""

from vlssl.reports.saved_model import model_data as run_data
from vlssl.reports.saved_model import open_saved_model as open_run

__all__ = ["open_run", "run_data"]
