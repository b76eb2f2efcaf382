"""Following labelled pictures through edits and moves. It gives the lines that bring the log up to date."""

from collections import defaultdict
from pathlib import PurePath

from vlssl.project.lines import Line
from vlssl.project.source_images import SourceImages
from vlssl.project.state import Picture, State
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.records import Labels
from vlssl.readers.sorted_copies import class_name


def track_changes(source: SourceImages, state: State) -> list[Line]:
    """Lines for the pictures whose tags, place or label in the source have changed since their last line."""
    tracked = {key for key, picture in state.pictures.items() if _is_worth_tracking(picture)}
    digests_by_key = defaultdict(list)
    for digest, key in state.keys.items():
        if key in tracked and digest in source.copies:
            digests_by_key[key].append(digest)

    lines = []
    for digest, key in _recognise_edited(source, state, tracked - digests_by_key.keys()).items():
        lines.append(Line.of("found", digest=digest, was=key))
        digests_by_key[key].append(digest)

    unhashed = [digests[0] for key, digests in digests_by_key.items() if not state.pictures[key].pixels]
    hashes = source.pixel_digests(unhashed)
    source_classes = set(source.draft.classes)
    for key, digests in digests_by_key.items():
        picture, index = state.pictures[key], source.deciding_copy(digests, state.pictures[key])
        digest, path, labels = source.images.digest(index), source.images.name(index), source.labels(index)
        pixels = hashes.get(digests[0])
        if picture.knows_source and (path, labels) == (picture.path, picture.source) and not pixels:
            continue
        # If the source only comes to agree, the log's label stays, and so outlives that folder or table.
        agrees = labels is not None and picture.labels == tuple(sorted(map(state.source_name, labels)))
        is_overruled = (
            picture.decisions and not agrees and _was_relabelled(picture, path, labels, source_classes)
        )
        action = "forget" if is_overruled else "found"
        lines.append(Line.of(action, digest=digest, pixels=pixels, **source.facts_of(index)))
    return lines


def _is_worth_tracking(picture: Picture) -> bool:
    return bool(picture.decisions or picture.receipts or picture.group)


def _recognise_edited(source: SourceImages, state: State, absent: set[str]) -> dict[str, str]:
    """For each file that the log does not know, the key of the absent picture that it is, if it is one."""
    in_order = sorted(absent, key=lambda key: state.pictures[key].last_line)  # so that the latest wins
    by_pixels, by_path = {}, {}
    for key in in_order:
        picture = state.pictures[key]
        if picture.pixels:
            by_pixels[picture.pixels] = key
        elif picture.by_path and state.last_at_path.get(picture.path) == key:
            by_path[picture.path] = key
    if not by_pixels and not by_path:
        return {}

    unknown = [digest for digest in source.copies if digest not in state.keys]
    hashes = source.pixel_digests(unknown) if by_pixels else {}
    recognised = {}
    for digest in unknown:
        paths = map(source.images.name, source.copies[digest]) if by_path else ()
        at_same_path = next((by_path[path] for path in paths if path in by_path), None)
        if match := by_pixels.get(hashes.get(digest, ""), at_same_path):
            recognised[digest] = match
    return recognised


def _was_relabelled(picture: Picture, path: str, labels: Labels | None, source_classes: set[str]) -> bool:
    """Whether a person has given the picture these labels in the source since the log last saw it."""
    if labels is None or labels == picture.source:
        return False
    folders_then, folders_now = _class_folders(picture.path, labels), _class_folders(path, labels)
    if not picture.knows_source:  # only its path can tell
        return bool(picture.path) and folders_now > folders_then
    if 0 < folders_now <= folders_then:  # it lay there already, and that folder has become a class
        return False
    is_class_renamed = not source_classes.issuperset(picture.source or ())
    return not is_class_renamed


def _class_folders(path: str, labels: Labels) -> int:
    """How many of the folders above a file are named after one of these classes."""
    classes = ClassList(labels)
    return sum(class_name(folder) in classes for folder in PurePath(path).parts[:-1])
