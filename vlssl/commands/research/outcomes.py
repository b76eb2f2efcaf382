"""The names under which `vlssl/__init__.py` imports from `results`."""

from vlssl.commands.research.results import RunResult, StudyResult

__all__ = ["RunResult", "StudyResult"]
