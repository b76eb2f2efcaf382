"""The command line of `vlssl audit`."""

from typing import Annotated, Any

import typer

from vlssl.cli.flags import Model, with_flags
from vlssl.options.audit import AuditCommandOptions
from vlssl.runtime.errors import VlsslError


@with_flags(AuditCommandOptions)
def audit(
    model: Model,
    images: Annotated[
        str | None,
        typer.Argument(help="The batch. Without one, continue the latest audit, or else audit the pool."),
    ] = None,
    **keywords: Any,
) -> None:
    """Label a random sample, to learn a whole batch's accuracy and class counts.

    The first run draws the sample and writes a sheet. Fill that in, and run the same command again.
    The intervals hold however wrong the model is.
    """
    options = AuditCommandOptions.of(**keywords)
    if options.class_name and not options.width:
        raise VlsslError("--class names the class for --width. Add that, or remove it.")

    from vlssl.commands.audit import printing
    from vlssl.commands.audit.command import open_audit

    if options.json_file:
        printing.check_results_file(options.json_file)
    found = open_audit(model, images, options, may_draw=not (options.release or options.width))
    printing.print_heading(found)
    results = found.results()
    if results.answered:
        printing.print_results(found, results)
    if options.json_file:
        printing.write_results(options.json_file, results)
    if options.width:
        printing.print_labels_needed(found, options.width, options.class_name)
    if options.release:
        printing.print_release(found, model, found.release())
    elif not options.width:
        printing.print_next_step(found, model, options.output or found.sheet_to_fill())
