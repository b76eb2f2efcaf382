"""The first two stages for one source: detect its layout, and read its records."""

from dataclasses import replace
from pathlib import Path

from vlssl.readers.common.sources import (
    Source,
    is_path,
)
from vlssl.readers.context import Context
from vlssl.readers.detect.dispatch import detect
from vlssl.readers.formats import READERS
from vlssl.readers.layout import Kind, Layout
from vlssl.readers.records import Contents
from vlssl.readers.resolve import class_names
from vlssl.readers.resolve.finish import (
    no_images,
)
from vlssl.readers.resolve.groups import add_groups_from_paths
from vlssl.readers.resolve.precedence import without_guesses


def open_source(source: Source, context: Context) -> tuple[Layout, Contents]:
    """Detect one source, read its records, and drop what is no label."""
    layout = detect(source, context)
    contents = READERS[layout.kind](layout, context)
    contents.notes = layout.notes.plus(contents.notes)
    contents.columns += layout.columns
    if is_path(source) and layout.kind not in (Kind.FOLDER, Kind.TABLE):
        root = Path(source).expanduser().absolute()
        contents.containers = [str(path) for path in (root, *root.rglob("*"))]
    if layout.kind is not Kind.FOLDER and (context.options.group_level or not layout.is_curated):
        add_groups_from_paths(contents, context)
    normalise(contents, layout, context)
    layout.listing = None  # the records have the paths now, and a million of them take room
    return layout, contents


def normalise(contents: Contents, layout: Layout, context: Context) -> None:
    """Drop the placeholders and the guesses that are no labels, in place."""
    class_names.drop_placeholders(contents, layout, context)
    for split, records in contents.splits.items():
        records = replace(records, multi_label=context.options.multi_label)
        if not context.options.accept_guesses and not context.is_pool:
            records = without_guesses(records, layout.sorted_folders, contents.notes)
        contents.splits[split] = records


def require_images(contents: Contents) -> None:
    if not any(len(records) for records in contents.splits.values()):
        raise no_images(contents.name, contents.skipped, contents.notes)
