"""The command line of `vlssl serve`."""

from typing import Annotated

import typer

from vlssl.cli.flags import Device, Model
from vlssl.options.base import FAST_HELP
from vlssl.runtime.defaults import DEVICE, MAX_MEGABYTES, MAX_MEGAPIXELS, MAX_WAITING
from vlssl.runtime.importing import import_torch_for_inference, without_garbage_collection

PORT = 8000


def serve(
    model: Model,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. Give 0 for any that is free.")
    ] = PORT,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Clients on other machines need a token.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Another name by which clients reach this server. May be repeated."
        ),
    ] = None,
    max_megabytes: Annotated[
        int, typer.Option(min=1, metavar="N", help="The largest request to accept, in megabytes.")
    ] = MAX_MEGABYTES,
    max_megapixels: Annotated[
        int, typer.Option(min=1, metavar="N", help="The largest image to accept, in megapixels.")
    ] = MAX_MEGAPIXELS,
    max_waiting: Annotated[
        int,
        typer.Option(
            min=1, metavar="N", help="The most requests to hold at once. Further ones get status 503."
        ),
    ] = MAX_WAITING,
    fast: Annotated[bool, typer.Option(help=FAST_HELP)] = False,
    device: Device = DEVICE,
) -> None:
    """Serve a model over HTTP, with an API and a page on which to try it."""
    with without_garbage_collection():
        import_torch_for_inference()
        from vlssl.web.serve.app import Limits
        from vlssl.web.serve.command import run_service

    limits = Limits(megabytes=max_megabytes, megapixels=max_megapixels, waiting=max_waiting)
    run_service(model.expanduser(), host, port, allow_host or (), limits, device, fast=fast)
