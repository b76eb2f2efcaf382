"""Choosing the kind of a source."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlssl.data.collection import some
from vlssl.readers.common.archives import ARCHIVE_SUFFIXES, is_archive, unpack
from vlssl.readers.common.sources import (
    Source,
    image_column,
    is_hugging_face_dataset,
    is_path,
    is_torch_dataset,
)
from vlssl.readers.common.split_names import HELD_OUT, mentioned_role
from vlssl.readers.common.text import nested_too_deeply
from vlssl.readers.common.walking import is_image, refuse_lfs_pointer
from vlssl.readers.context import Context
from vlssl.readers.detect.folder import detect_folder
from vlssl.readers.detect.hub_ids import HUB_PREFIX, hub_id, looks_like_hub_id
from vlssl.readers.formats import hugging_face, published
from vlssl.readers.layout import Kind, Layout, LocatedTable
from vlssl.readers.notes import Topic
from vlssl.readers.resolve.paths import PathMatcher
from vlssl.readers.tables.guesses import refuse_audit_sheet
from vlssl.readers.tables.sheet import UnclearColumn
from vlssl.readers.tables.table import TABLE_SUFFIXES, is_table, read_table
from vlssl.runtime.errors import VlsslError, did_you_mean

_HUGGING_FACE = "a Hugging Face data set"
_PUBLISHED = "a published data set"
_LONGEST_PATH, _LONGEST_NAME = 4095, 255


def detect(source: Source, context: Context) -> Layout:
    """Say what `source` is. This lists folders, unpacks archives and parses tables, but decodes no image."""
    if is_hugging_face_dataset(source):
        return Layout(Kind.HUGGING_FACE, "the data set", _HUGGING_FACE, source)
    if is_torch_dataset(source):
        return Layout(Kind.TORCH_DATASET, f"the {context.prefix} Dataset", "a torch Dataset", source)
    if not is_path(source):
        if is_table(source) and image_column(source) is None:
            return _detect_table(source, context)
        return Layout(Kind.PYTHON_OBJECTS, f"the {context.prefix} images", "images in memory", source)

    text = os.fspath(source)
    if text in published.BY_NAME:
        return Layout(Kind.PUBLISHED, text, _PUBLISHED, text)
    if isinstance(source, str) and (name := hub_id(text)):
        return Layout(Kind.HUGGING_FACE, name, _HUGGING_FACE, name)
    path = Path(os.path.expanduser(text))
    if not text or not os.path.exists(path):
        raise _not_found(path, text)
    try:
        if is_archive(path):
            refuse_lfs_pointer(path)
            unpacked = unpack(path, context.options.encoding, utf8_first=context.options.utf8_first)
            layout = _detect_path(unpacked, context, look_above=False)
            return replace(layout, summary=f"{layout.summary}, in an archive")
        return _detect_path(path, context, look_above=True)
    except OSError as error:
        raise VlsslError(f"Could not read {error.filename or path}: {error.strerror or error}.") from error
    except RecursionError as error:
        raise nested_too_deeply(path) from error


def _detect_path(path: Path, context: Context, *, look_above: bool) -> Layout:
    if hugging_face.recognise(path):
        return Layout(Kind.HUGGING_FACE, str(path), _HUGGING_FACE, path)
    if is_table(path):
        return _detect_table(path, context)
    if path.is_dir():
        if folder := published.recognise(path):
            return Layout(
                Kind.PUBLISHED, str(folder), f"{_PUBLISHED} with {published.marker_in(folder)}", folder
            )
        return detect_folder(path, context, look_above=look_above)
    if is_image(str(path)):
        return Layout(Kind.PYTHON_OBJECTS, str(path), "one image", [path])
    raise VlsslError(
        f"{path} is not an image, a table or an archive. Give a folder, or save it as CSV "
        f"(these are read: {' '.join(TABLE_SUFFIXES + ARCHIVE_SUFFIXES)})."
    )


def _detect_table(source: Any, context: Context) -> Layout:
    matcher = PathMatcher(source)
    try:
        table = read_table(source, context, matcher)
    except UnclearColumn:
        if not context.is_pool:
            raise
        table = read_table(source, context, matcher, with_labels=False)  # such as one of paths and groups
    if table.has_labels and not context.is_pool:
        refuse_audit_sheet(table.columns, table.name)
    matches = matcher.locate(table)
    matcher.require_files(table, matches)
    located = LocatedTable(table, matches.files, table.has_labels, table.has_splits)
    layout = Layout(Kind.TABLE, table.name, table.summary, source, tables=[located], columns=table.columns)
    if context.is_main and is_path(source) and (others := _held_out_tables_beside(Path(source), context)):
        text = f"Did not read {some(others)}. Give such a table with --test, or give its folder."
        layout.notes.add(Topic.SPLITS, text)
    return layout


def _held_out_tables_beside(table: Path, context: Context) -> list[str]:
    """Such as `test.csv` beside `train.csv`, or `test/labels.csv` beside `train/labels.csv`."""
    folder = table.absolute().parent
    candidates = []
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith(table.suffix) and mentioned_role(Path(name).stem) in HELD_OUT:
                candidates.append(folder / name)
        for name in os.listdir(folder.parent) if mentioned_role(folder.name) == "train" else ():
            if mentioned_role(name) in HELD_OUT:
                candidates.append(folder.parent / name / table.name)
    taken = {os.path.realpath(table), *context.exclude}
    unused = [file for file in candidates if not {str(file.resolve()), str(file.resolve().parent)} & taken]
    return sorted(str(file) for file in unused if is_table(file))


def _not_found(path: Path, text: str) -> VlsslError:
    if len(text) > _LONGEST_PATH or any(len(step) > _LONGEST_NAME for step in path.parts):
        return VlsslError(f"The path {text[:100]}… is too long for the system. Check it.")
    if re.fullmatch(r"\w\w+:\w+", text):
        return VlsslError(f"There is no data set called {text}. {did_you_mean(text, published.BY_NAME)}")
    if text.startswith(HUB_PREFIX):
        return VlsslError(f"{text} is not the id of a data set. Write it as {HUB_PREFIX}owner/name.")
    example = text if looks_like_hub_id(text) else "owner/name"
    return VlsslError(
        f"There is nothing at {path.absolute() if text else 'an empty path'}. Give a folder, a table or an "
        f"archive. For a data set on the Hugging Face Hub, write {HUB_PREFIX}{example}."
    )
