"""Following labelled pictures through edits and moves. It gives the lines that bring the log up to date."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import PurePath

from vlssl.data.collection import counted, some
from vlssl.project.lines import Line
from vlssl.project.source_images import SourceImages
from vlssl.project.state import Picture, State
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.notes import Notes, Topic
from vlssl.readers.records import Labels
from vlssl.readers.resolve.precedence import quoted
from vlssl.readers.sorted_copies import class_name


def track_changes(
    source: SourceImages, state: State, is_guess: Callable[[str], bool], earlier_sizes: Mapping[str, int]
) -> list[Line]:
    """Lines for the pictures whose metadata, place or label in the source has changed since their last line.

    A picture that a person has relabelled in the source gets a `forget`, which takes back its labels in the
    log. Any other change is only recorded, with `found`.

    Args:
        source: The images as they are now.
        state: The log.
        is_guess: Tells by an image's digest whether the source's label for it is only a model's guess.
        earlier_sizes: How many images each class had in the source when the project last saved it.
    """
    tracked = {key for key, picture in state.pictures.items() if _is_worth_tracking(picture)}
    digests_by_key = defaultdict(list)
    for digest, key in state.keys.items():
        if key in tracked and digest in source.copies:
            digests_by_key[key].append(digest)

    lines = []
    for digest, key in _recognise_edited(source, state, tracked - digests_by_key.keys()).items():
        lines.append(Line.of("found", digest=digest, was=key))
        digests_by_key[key].append(digest)

    sizes = source.draft.train.class_sizes()
    unhashed = [digests[0] for key, digests in digests_by_key.items() if not state.pictures[key].pixels]
    new_hashes = source.pixel_digests(unhashed)
    for key, digests in digests_by_key.items():
        picture, pixels = state.pictures[key], new_hashes.get(digests[0])
        index = source.deciding_copy(digests, picture)
        as_logged = picture.path, picture.source_labels, picture.source_reading
        if as_logged == (source.images.name(index), source.labels(index), source.reading) and not pixels:
            continue
        digest = source.images.digest(index)
        vanished = [name for name in picture.source_labels or () if name not in source.draft.classes]
        is_renamed = any(_moved_whole(name, source.labels(index), earlier_sizes, sizes) for name in vanished)
        is_overruled = (
            not is_renamed and _is_overruled(picture, source, index, state) and not is_guess(digest)
        )
        action = "forget" if is_overruled else "found"
        lines.append(Line.of(action, digest=digest, pixels=pixels, **source.facts_of(index)))
    return lines


def note_overruled(lines: list[Line], state: State) -> Notes:
    """A note on the labels that the lines of `track_changes` take back. `state` is the log before them."""
    keys = state.keys | {line.digest: line.was for line in lines if line.was}
    changes = []
    for line in lines:
        labels = state.pictures[keys[line.digest]].labels
        if line.do == "forget" and labels is not None:
            now = tuple(map(state.classes.meant_by_source, line.source or ()))
            changes.append(f"{line.path} from {quoted(labels)} to {quoted(now)}")
    notes = Notes()
    if changes:
        count = counted(len(changes), "label")
        notes.add(Topic.LABELS, f"A later change in the source overrules {count} of yours: {some(changes)}.")
    return notes


def _is_worth_tracking(picture: Picture) -> bool:
    return bool(picture.decisions or picture.statements or picture.group)


def _recognise_edited(source: SourceImages, state: State, absent: set[str]) -> dict[str, str]:
    """For each file that the log does not know, the key of the absent picture that it is an edit of."""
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


def _moved_whole(
    vanished: str, labels_now: Labels | None, earlier_sizes: Mapping[str, int], sizes: Mapping[str, int]
) -> bool:
    """Whether a class that has left the source was renamed or merged, and not emptied image by image."""
    has_new_class = not set(sizes) <= set(earlier_sizes)
    if has_new_class or vanished not in earlier_sizes:
        return True
    growth = max((sizes[name] - earlier_sizes[name] for name in labels_now or ()), default=0)
    return 1 < earlier_sizes[vanished] <= growth


def _is_overruled(picture: Picture, source: SourceImages, index: int, state: State) -> bool:
    """Whether a person has given the picture another class in the source since the log last saw it."""
    labels = source.labels(index)
    if not picture.decisions or labels is None or labels == picture.source_labels:
        return False
    # If the source only comes to agree, the log's label stays, and so outlives that folder or table.
    if picture.labels == tuple(sorted(map(state.classes.meant_by_source, labels))):
        return False

    folders_then = _class_folders(picture.path, labels)
    folders_now = _class_folders(source.images.name(index), labels)
    if folders_now > folders_then:  # it was moved into the folder of this class
        return bool(picture.path) or picture.source_reading is not None
    if folders_now > 0:  # it lay there already, and that folder has become a class
        return False
    # The label is from a table or a file name. It was edited, unless it is only being read in another way.
    return picture.source_reading == source.reading


def _class_folders(path: str, labels: Labels) -> int:
    """How many of the folders above a file are named after one of these classes."""
    classes = ClassList(labels)
    return sum(class_name(folder) in classes for folder in PurePath(path).parts[:-1])
