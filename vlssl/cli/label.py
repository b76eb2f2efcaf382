"""The command line of `vlssl label`."""

import os
import sys
from contextlib import nullcontext
from typing import Annotated, Any

import typer

from vlssl.cli.flags import with_flags
from vlssl.options.fit import STUDENT_SECTION, FitOptions
from vlssl.runtime.console import say

HOST = "127.0.0.1"
PORT = 8765
_SECONDS_TO_STOP = 5  # that the model's threads get after Ctrl-C
_CONCURRENT_SOLVERS = 4  # threads of a session that may use BLAS at once
_STUDENT_OPTIONS = [
    name for name in FitOptions.model_fields if FitOptions.traits(name).section == STUDENT_SECTION
]


@with_flags(FitOptions, omit=["multi_label", *_STUDENT_OPTIONS])
def label(
    source: Annotated[str, typer.Argument(help="Your images, or the folder of a project.")],
    host: Annotated[
        str, typer.Option(help="The address to listen on. Give 0.0.0.0 to label from another device.")
    ] = HOST,
    port: Annotated[
        int | None, typer.Option(help="The port to listen on.", show_default=f"{PORT}, or any that is free")
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Another name by which browsers reach this server. May be repeated."
        ),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    **options: Any,
) -> None:
    """Label images in your browser, while a model learns from your labels.

    The output folder becomes a project, which remembers its options and labels.
    To continue later, run `vlssl label FOLDER`.
    """
    from threadpoolctl import threadpool_limits

    from vlssl.runtime.cores import cores
    from vlssl.web.browser import opening_in_browser
    from vlssl.web.label.app import labelling_app
    from vlssl.web.label.opening import open_session
    from vlssl.web.server import listen

    first_choice = PORT if port is None else port
    with listen(host, first_choice, allow_host or (), or_any=port is None, require_token=True) as endpoint:
        session = open_session(source, **options)
        # A browser keeps unsaved answers by address, so the next server must have this very one.
        restart = ["--port", str(endpoint.listener.getsockname()[1])]
        restart += [] if host == HOST else ["--host", host]
        for name in allow_host or ():
            restart += ["--allow-host", name]
        restart += [] if browser else ["--no-browser"]
        session.restart_options = restart + FitOptions.of(**options).as_arguments(["device"])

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
