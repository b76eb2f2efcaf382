"""The `vlssl` command."""

import atexit
import gc
import logging
import sys
import warnings
from typing import Annotated

import typer

from vlssl.cli.audit import audit
from vlssl.cli.bank import bank
from vlssl.cli.evaluate import evaluate
from vlssl.cli.export import export
from vlssl.cli.fit import fit
from vlssl.cli.help import Command, Group
from vlssl.cli.inspect import inspect
from vlssl.cli.label import label
from vlssl.cli.predict import predict
from vlssl.cli.report import report
from vlssl.cli.serve import serve
from vlssl.cli.study import study
from vlssl.cli.suggest import suggest
from vlssl.cli.threshold import threshold
from vlssl.cli.train import train
from vlssl.runtime import __version__
from vlssl.runtime.errors import VlsslError, explaining_memory
from vlssl.runtime.quoting import visible

# In the order in which `vlssl --help` lists them.
_COMMANDS = (
    inspect,
    label,
    fit,
    predict,
    evaluate,
    audit,
    threshold,
    report,
    suggest,
    export,
    serve,
    train,
    study,
    bank,
)
_COLLECTIONS_PER_FULL_GC = 1000  # Python's default is 10

app = typer.Typer(
    cls=Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for _command in _COMMANDS:
    app.command(cls=Command)(_command)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    """Train an image classifier from a few labels, many unlabelled images and the names of the classes."""
    if version:
        print(f"vlssl {__version__}")
        raise typer.Exit


def _configure_process() -> None:
    """Settings of the whole process. They are the command's to make, and never an imported library's."""
    # The libraries make a million lasting objects. Searching those for garbage takes seconds, also at exit.
    gc.set_threshold(*gc.get_threshold()[:2], _COLLECTIONS_PER_FULL_GC)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):  # a class name must not stop a run in an ASCII locale
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    # vlssl limits the size of images itself, ignores damaged metadata, and names each file that it skips.
    warnings.filterwarnings("ignore", message="Image size .* exceeds limit", module=r"PIL\.")
    warnings.filterwarnings("ignore", message="(possibly )?corrupt EXIF", module=r"PIL\.")
    for decoder in ("tifffile", "imagecodecs"):
        logging.getLogger(decoder).setLevel(logging.CRITICAL)


def main(arguments: list[str] | None = None) -> None:
    """Run a command, by default the one in `sys.argv`. A user's error ends it with a one-line message."""
    _configure_process()
    try:
        with explaining_memory():
            app(arguments, prog_name="vlssl")
    except VlsslError as error:
        sys.exit(visible(f"Error: {error}"))
    except OSError as error:  # the system refused a file, which is no fault in the program
        if error.filename is None:
            raise
        fault = f"Could not use {error.filename}: {error.strerror}. Check the path and the disk."
        sys.exit(visible(f"Error: {fault}"))
