"""The `vlssl` command."""

import atexit
import gc
import sys
from typing import Annotated

import typer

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
from vlssl.cli.train import train
from vlssl.runtime import __version__
from vlssl.runtime.errors import VlsslError, explaining_memory

app = typer.Typer(cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(inspect)
app.command()(label)
app.command()(fit)
app.command()(predict)
app.command()(evaluate)
app.command()(report)
app.command()(suggest)
app.command()(export)
app.command()(serve)
app.command()(train)
app.command()(study)
for _command in app.registered_commands:
    _command.cls = Command


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    """Train an image classifier from a few labels, many unlabelled images and the names of the classes."""
    if version:
        print(f"vlssl {__version__}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    # The libraries make a million lasting objects. Searching those for garbage takes seconds, also at exit.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):  # a class name must not stop a run in an ASCII locale
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        with explaining_memory():
            app(arguments, prog_name="vlssl")
    except VlsslError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:  # the system refused a file, which is no fault in the program
        if error.filename is None:
            raise
        sys.exit(f"Error: Could not use {error.filename}: {error.strerror}. Check the path and the disk.")
