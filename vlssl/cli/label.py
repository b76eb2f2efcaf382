import os
import sys
import threading
import webbrowser
from pathlib import Path
from typing import Annotated, Any

import typer

from vlssl.cli.options import GROUP_COLUMN, GROUP_LEVEL, Device, Encoding
from vlssl.runtime.console import say
from vlssl.runtime.defaults import DEVICE

PORT = 8765
_SECONDS_TO_STOP = 5


def _kept(text: str, *names: str, **details: Any) -> Any:
    return typer.Option(
        *names, help=text, rich_help_panel="Kept by the project", show_default=False, **details
    )


def label(
    context: typer.Context,
    source: Annotated[str, typer.Argument(help="Your images, or the folder of a project or an earlier fit.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The folder for your labels and the model.")
    ] = None,
    classes: Annotated[str | None, _kept("Names between commas, or a file. The page asks otherwise.")] = None,
    unlabelled: Annotated[str | None, _kept("More images, without labels.")] = None,
    test: Annotated[str | None, _kept("Labelled images that only measure the saved model.")] = None,
    labels: Annotated[list[str] | None, _kept("Labels that you have already. Repeatable.")] = None,
    path_column: Annotated[str | None, _kept("The table's column of paths.")] = None,
    label_column: Annotated[str | None, _kept("The table's column of labels.")] = None,
    group_column: Annotated[str | None, _kept(GROUP_COLUMN, metavar="NAME")] = None,
    group_level: Annotated[int | None, _kept(GROUP_LEVEL, metavar="N")] = None,
    encoding: Encoding = None,
    other: Annotated[str | None, _kept("Your own label for none of the classes.", metavar="NAME")] = None,
    shares: Annotated[str | None, _kept("How common the classes are, as for fit.")] = None,
    prompt: Annotated[str | None, _kept("A sentence with {} for the name.")] = None,
    encoders: Annotated[list[str] | None, _kept("An encoder, as for fit. Repeatable.", "--encoder")] = None,
    details: Annotated[
        bool | None, _kept("Also look at small details, as for fit.", "--details/--no-details")
    ] = None,
    fast: Annotated[bool | None, _kept("Embed faster, for a little accuracy.", "--fast/--no-fast")] = None,
    max_pool: Annotated[
        int | None, _kept("Use at most this many unlabelled images.", min=0, metavar="N")
    ] = None,
    seed: Annotated[
        int | None, _kept("Decides every random choice.", min=0, max=2**32 - 1, metavar="N")
    ] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any other needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int | None, typer.Option(show_default=f"{PORT}, or any that is free")] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A further name of this server. Repeatable.")
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    device: Device = DEVICE,
) -> None:
    """Label images in your browser, while a model learns from them. `vlssl label FOLDER` goes on later."""
    from threadpoolctl import threadpool_limits

    from vlssl.runtime.cores import cores
    from vlssl.web.label.app import labelling_app
    from vlssl.web.label.opening import open_session
    from vlssl.web.server import listen

    own = ("source", "output", "host", "port", "allow_host", "browser", "device")
    options = {
        key: value for key, value in context.params.items() if key not in own and value not in (None, ())
    }
    with listen(host, PORT if port is None else port, allow_host or (), or_any=port is None) as place:
        session = open_session(source, output, device, **options)
        threadpool_limits(max(1, cores() // 4), "blas")  # several of its threads solve at once
        session.start()
        say(f"Label your images at {place.url}\nEvery label is saved as you give it. Ctrl-C stops.")
        if browser and not place.access.token:  # others on this machine could read it in the command line
            threading.Thread(target=webbrowser.open, args=(place.url,), daemon=True).start()
        try:
            place.run(labelling_app(session, place.access))
        finally:
            has_ended = session.close(_SECONDS_TO_STOP)
    say(f"\nYour labels are saved. To go on, run: {session.commands['label']}")
    if not has_ended:  # a thread deep in the solver cannot be stopped, and would abort an orderly exit
        sys.stdout.flush()
        os._exit(0)
