"""The user's modules that a method's file imports, whose code is as much the method's as that file's."""

import ast
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

from vlssl.runtime.errors import VlsslError

_INSTALL_FOLDERS = ("stdlib", "platstdlib", "purelib", "platlib")
# Each user's module, with its source as it was when a method first used it.
_LOADED_SOURCES: WeakKeyDictionary[ModuleType, bytes] = WeakKeyDictionary()


def _imported_names(file: Path, package: str) -> Iterator[str]:
    """The modules that the top-level import statements of `file` may name."""
    for statement in ast.parse(file.read_bytes()).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            module = resolve_name("." * statement.level + (statement.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in statement.names)


def _user_file(module: str) -> Path | None:
    """The source of a loaded module, unless it belongs to Python, an installed library or vlssl."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    folders = [sysconfig.get_path(name) for name in _INSTALL_FOLDERS]
    is_installed = module.partition(".")[0] == "vlssl" or any(map(Path(file).is_relative_to, folders))
    return Path(file) if file.endswith(".py") and not is_installed and Path(file).is_file() else None


def _imported_modules(name: str) -> dict[str, Path]:
    """The user's modules that the loaded method imports at any depth, with their files."""
    source = name.rpartition(":")[0]
    start = Path(source) if source.endswith(".py") else _user_file(source)
    if not start:
        return {}
    found: dict[str, Path] = {}
    waiting = [(start, getattr(sys.modules.get(source), "__package__", None) or "")]
    while waiting:
        for module in _imported_names(*waiting.pop()):
            file = _user_file(module)
            if file and module not in found:
                found[module] = file
                waiting.append((file, sys.modules[module].__package__ or ""))
    return found


def imported_files(name: str) -> list[Path]:
    """The user's files that the loaded method `file.py:Class` or `module:Class` imports, at any depth."""
    return [file for _, file in sorted(_imported_modules(name).items())]


def require_unedited(name: str) -> None:
    """Refuse a loaded method if one of its modules has been edited since the first call for that module.

    Python does not import a module twice, so a run would use the old code and record the hash of the new.
    The file of `file.py:Class` is no module, and is simply run again.
    """
    modules = _imported_modules(name)
    source = name.rpartition(":")[0]
    source_file = _user_file(source)
    if source_file:
        modules[source] = source_file
    for module, file in modules.items():
        content = file.read_bytes()
        if _LOADED_SOURCES.setdefault(sys.modules[module], content) != content:
            raise VlsslError(
                f"{file} was edited after Python imported it, so the method {name} would run its old code. "
                "Restart Python, and run again."
            )
