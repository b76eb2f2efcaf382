"""The command line of `vlssl bank`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Column, Table
from rich.text import Text

from vlssl.cli.flags import with_flags
from vlssl.options.bank import BankOptions
from vlssl.runtime.console import say
from vlssl.runtime.quoting import visible

if TYPE_CHECKING:
    from vlssl.text.review import ReviewedBank

MATRIX_CLASSES = 10  # a wider matrix would not fit in 80 columns
LISTED_CLASSES = 30
_MATRIX_NAME_LENGTH = 16


@with_flags(BankOptions)
def bank(
    source: Annotated[
        str | None, typer.Argument(help="A folder, a table or a project. Without one, give --classes.")
    ] = None,
    **options: Any,
) -> None:
    """Build a bank of class-name embeddings, and judge it.

    It shows each class's nearest names and the cosine matrix. With labelled images, it compares text models
    by how well their cosines rank the pairs of classes as the images do. It never uses test labels.
    """
    from vlssl.commands import bank as command
    from vlssl.reports.bank import describe_bank, describe_comparison

    built = command.bank(source, **options)
    say(f"{describe_bank(built)}\n")
    _print_nearest(built)
    if len(built.classes) <= MATRIX_CLASSES:
        _print_matrix(built)
    say(f"\n{describe_comparison(built)}")
    _print_comparison(built)
    say("")
    if options["page"]:
        say(f"The page is in {options['page']}.")
    elif len(built.classes) > MATRIX_CLASSES:
        say("For the cosine matrix, add --page bank.html.")
    if options["output"]:
        say(f"The bank is in {options['output']}. A recipe reads it with text.vectors.")
    else:
        say("To keep the bank, add -o bank.safetensors.")


def _print_nearest(built: "ReviewedBank") -> None:
    nearest = list(built.nearest().items())
    if len(nearest) > LISTED_CLASSES:
        say(f"The {LISTED_CLASSES} classes with the closest neighbours. The page lists all {len(nearest):,}.")
        nearest = sorted(nearest, key=lambda row: -row[1][0][1])[:LISTED_CLASSES]
    table = Table(Column("Class", overflow="fold"), Column("Nearest, by cosine", overflow="fold"), box=None)
    for name, others in nearest:
        listed = ", ".join(f"{other} {cosine:.2f}" for other, cosine in others)
        table.add_row(Text(visible(name)), Text(visible(listed)))
    say(table)


def _print_matrix(built: "ReviewedBank") -> None:
    from vlssl.reports.matrix import short

    numbers = [Column(str(number), justify="right") for number in range(1, len(built.classes) + 1)]
    table = Table(Column("Cosines", no_wrap=True), *numbers, box=None, padding=(0, 0, 0, 1))
    for number, (name, cosines) in enumerate(zip(built.classes, built.cosines, strict=True), 1):
        label = f"{number:>2} {short(visible(name), _MATRIX_NAME_LENGTH)}"
        table.add_row(Text(label), *(f"{cosine:5.2f}" for cosine in cosines))
    say("")
    say(table)


def _print_comparison(built: "ReviewedBank") -> None:
    from vlssl.reports.bank import comparison_table

    (source, texts, *figures), rows = comparison_table(built)
    columns = [Column(heading, justify="right") for heading in figures]
    table = Table(Column(source, overflow="fold"), texts, *columns, box=None, padding=(0, 0, 0, 1))
    for row in rows:
        table.add_row(*(Text(visible(cell)) for cell in row))
    say(table)
