import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vlssl.cli.options import GROUP_COLUMN, GROUP_LEVEL, MULTI_LABEL, AcceptGuesses, Encoding

if TYPE_CHECKING:
    from vlssl.commands.inspect import Inspection


def inspect(
    data: Annotated[str, typer.Argument(help="A folder, a table, an archive or a data set.")],
    classes: Annotated[str | None, typer.Option(help="Names between commas, or a file of names.")] = None,
    unlabelled: Annotated[str | None, typer.Option(help="More images, without labels.")] = None,
    test: Annotated[str | None, typer.Option(help="Labelled images that only measure the model.")] = None,
    labels: Annotated[list[str] | None, typer.Option(metavar="PATH", help="More labels. Repeatable.")] = None,
    path_column: Annotated[str | None, typer.Option(help="The table's column of paths.")] = None,
    label_column: Annotated[str | None, typer.Option(help="The table's column of labels.")] = None,
    group_column: Annotated[str | None, typer.Option(metavar="NAME", help=GROUP_COLUMN)] = None,
    group_level: Annotated[int | None, typer.Option(metavar="N", help=GROUP_LEVEL)] = None,
    multi_label: Annotated[bool, typer.Option("--multi-label", help=MULTI_LABEL)] = False,
    encoding: Encoding = None,
    accept_guesses: AcceptGuesses = False,
    sheet: Annotated[Path | None, typer.Option(help="Write a contact sheet to this PNG file.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
) -> None:
    """Show what `fit` would read, with no model: classes, splits, duplicates and skipped files."""
    from vlssl.commands import inspect as workflow
    from vlssl.runtime.console import say

    if sheet:
        workflow.check_sheet(sheet)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        found = workflow.inspect(
            data,
            allow_no_classes=sheet is not None,  # a sheet helps to choose the classes
            classes=classes,
            unlabelled=unlabelled,
            test=test,
            labels=labels or (),
            path_column=path_column,
            label_column=label_column,
            group_column=group_column,
            group_level=group_level,
            multi_label=multi_label,
            encoding=encoding,
            accept_guesses=accept_guesses,
        )
        if not as_json:
            _print(found)
        if sheet:
            found.save_sheet(sheet)
            say(f"The contact sheet is in {sheet}.")
    if as_json:
        print(json.dumps(found.as_json(), indent=2))


def _print(found: "Inspection") -> None:
    from rich.table import Column, Table
    from rich.text import Text

    from vlssl.runtime.console import say

    splits = [split for split, counts in found.counts.items() if split == "train" or any(counts.values())]
    table = Table(Column("Class", overflow="fold"), *(Column(s, justify="right") for s in splits), box=None)
    for name in found.classes:
        table.add_row(Text(name), *(f"{found.counts[split][name]:,}" for split in splits))
    if found.unlabelled:
        table.add_row(Text("(no label)", "italic"), f"{found.unlabelled:,}")
    say(f"{found.describe_layout()}\n{found.data.totals()}\n")
    say(table)
    say("\n".join(["", *found.data.group_totals(), *found.data.remarks()]))
