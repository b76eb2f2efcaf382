"""`vlssl label`."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from vlssl.cli.options import GROUP_COLUMN, GROUP_LEVEL, Device, Encoding
from vlssl.runtime.console import say
from vlssl.runtime.defaults import DEVICE

PORT = 8765
_SECONDS_TO_STOP = 5  # that the model's threads get after Ctrl-C
_CONCURRENT_SOLVERS = 4  # threads of a session that may use BLAS at once
# The project stores every other parameter.
_NOT_STORED = ("source", "output", "host", "port", "allow_host", "browser", "device")


def _stored(text: str, *names: str, **settings: Any) -> Any:
    """An option that the project remembers."""
    return typer.Option(
        *names, help=text, rich_help_panel="Kept by the project", show_default=False, **settings
    )


def label(
    context: typer.Context,
    source: Annotated[str, typer.Argument(help="Your images, or the folder of a project or an earlier fit.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The folder for your labels and the model.")
    ] = None,
    classes: Annotated[
        str | None, _stored("Class names between commas, or a file of them. Otherwise the page asks.")
    ] = None,
    unlabelled: Annotated[str | None, _stored("More images, without labels.")] = None,
    test: Annotated[str | None, _stored("Labelled images that only measure the saved model.")] = None,
    labels: Annotated[list[str] | None, _stored("Labels that you have already. Repeatable.")] = None,
    path_column: Annotated[str | None, _stored("The table's column of paths.")] = None,
    label_column: Annotated[str | None, _stored("The table's column of labels.")] = None,
    group_column: Annotated[str | None, _stored(GROUP_COLUMN, metavar="NAME")] = None,
    group_level: Annotated[int | None, _stored(GROUP_LEVEL, metavar="N")] = None,
    encoding: Encoding = None,
    other: Annotated[str | None, _stored("Your own label for none of the classes.", metavar="NAME")] = None,
    shares: Annotated[str | None, _stored("How common the classes are, as for fit.")] = None,
    prompt: Annotated[str | None, _stored("A sentence with {} for the class name.")] = None,
    encoders: Annotated[list[str] | None, _stored("An encoder, as for fit. Repeatable.", "--encoder")] = None,
    details: Annotated[
        bool | None, _stored("Also look at small details, as for fit.", "--details/--no-details")
    ] = None,
    fast: Annotated[
        bool | None, _stored("Embed faster, at a small cost in accuracy.", "--fast/--no-fast")
    ] = None,
    max_pool: Annotated[
        int | None, _stored("Use at most this many unlabelled images.", min=0, metavar="N")
    ] = None,
    seed: Annotated[
        int | None, _stored("The seed of every random choice.", min=0, max=2**32 - 1, metavar="N")
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Use 0.0.0.0 to label from another device.")
    ] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(help="The port to listen on.", show_default=f"{PORT}, or any that is free")
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Another name by which browsers reach this server. Repeatable."),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    device: Device = DEVICE,
) -> None:
    """Label images in your browser, while a model learns from them. `vlssl label FOLDER` resumes."""
    from threadpoolctl import threadpool_limits

    from vlssl.runtime.cores import cores
    from vlssl.web.browser import opening_in_browser
    from vlssl.web.label.app import labelling_app
    from vlssl.web.label.opening import open_session
    from vlssl.web.server import listen

    options = {
        name: value
        for name, value in context.params.items()
        if name not in _NOT_STORED and value not in (None, ())
    }
    first_choice = PORT if port is None else port
    with listen(host, first_choice, allow_host or (), or_any=port is None, require_token=True) as endpoint:
        session = open_session(source, output, device, **options)
        threadpool_limits(max(1, cores() // _CONCURRENT_SOLVERS), "blas")
        session.start()
        say(f"Label your images at {endpoint.url}\nEvery label is saved as you give it. Ctrl-C stops.")
        try:
            with opening_in_browser(endpoint.url, session.project.folder) if browser else nullcontext():
                endpoint.run(labelling_app(session, endpoint.access))
        finally:
            threads_ended = session.close(_SECONDS_TO_STOP)
    say(f"\nYour labels are saved. To go on, run: {session.commands['label']}")
    if not threads_ended:  # a thread deep in the solver cannot be stopped, and would abort an orderly exit
        sys.stdout.flush()
        os._exit(0)
