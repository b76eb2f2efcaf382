"""The command line of `vlssl inspect`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Column, Table
from rich.text import Text

from vlssl.cli.flags import with_flags
from vlssl.options.data import DataOptions
from vlssl.runtime.console import say

if TYPE_CHECKING:
    from vlssl.commands.inspect import Inspection


@with_flags(DataOptions)
def inspect(
    source: Annotated[str, typer.Argument(help="A folder, a table, an archive, a data set or a project.")],
    sheet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write sample images of each class to this PNG file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    **options: Any,
) -> None:
    """Show how your data is read: its classes, splits, duplicates and skipped files."""
    from vlssl.commands import inspect as command

    if sheet:
        command.check_sheet(sheet)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        # A contact sheet helps to choose the classes, so it needs none.
        found = command.inspect(source, allow_no_classes=sheet is not None, **options)
        if not as_json:
            _print(found)
        if sheet:
            found.save_sheet(sheet)
            say(f"The contact sheet is in {sheet}.")
    if as_json:
        print(json.dumps(found.as_json(), indent=2))


def _print(found: "Inspection") -> None:
    splits = [split for split, counts in found.counts.items() if split == "train" or any(counts.values())]
    columns = [Column(split, justify="right") for split in splits]
    table = Table(Column("Class", overflow="fold"), *columns, box=None)
    for name in found.classes:
        table.add_row(name, *(f"{found.counts[split][name]:,}" for split in splits))
    if found.unlabelled:
        table.add_row(Text("(no label)", "italic"), f"{found.unlabelled:,}")
    say(f"{found.describe_layout()}\n{found.as_for_fit().totals()}\n")
    say(table)
    say("\n".join(["", *found.data.group_totals(), *found.data.remarks()]))
