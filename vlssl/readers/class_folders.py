"""The split and the class that each folder's name gives its images."""

from collections import defaultdict
from collections.abc import Iterable

from vlssl.data.collection import counted, some
from vlssl.data.stores import Files
from vlssl.readers.classes import ClassList
from vlssl.readers.folders import CONTAINERS, Listing, Trail, Tree
from vlssl.readers.parts import Found, Part
from vlssl.readers.splits import HELD_OUT, families, mention, role

Places = dict[Trail, tuple[str, Trail]]  # each folder's split, and the rest of its trail


class _Folders:
    """The folders that could be splits or classes, below any that only wrap them."""

    def __init__(self, listing: Listing, known: ClassList) -> None:
        # A folder with other files and no image, such as a saved model, is no class. An empty one is.
        barren = _above(listing.filled) - _above(trail for trail, files in listing.images.items() if files)
        self.files: Tree = {
            trail: files
            for trail, files in listing.images.items()
            if not any(trail[:n] in barren for n in range(1, len(trail) + 1))
        }
        self._index()
        top: Trail = ()
        while (inner := self.only_child(top)) and not role(inner) and not self.files[(*top, inner)]:
            if top and known.index(top[-1]) is not None:
                break
            top = (*top, inner)
            if len(self.children[top]) > 1 or any(map(role, self.children[top])):
                self.files = {t[len(top) :]: files for t, files in self.files.items() if len(t) >= len(top)}
                self._index()
                break

    def _index(self) -> None:
        self.children: dict[Trail, list[str]] = defaultdict(list)
        for trail in filter(None, self.files):
            self.children[trail[:-1]].append(trail[-1])

    def only_child(self, trail: Trail) -> str | None:
        return self.children[trail][0] if len(self.children[trail]) == 1 and not self.files[trail] else None

    def names_under(self, top: str) -> set[str]:
        return {name for trail in self.files if trail[:1] == (top,) for name in trail[1:]}


def _above(trails: Iterable[Trail]) -> set[Trail]:
    return {trail[:n] for trail in trails for n in range(len(trail) + 1)}


def read_class_folders(listing: Listing, where: str, classes: Iterable[str]) -> Found:
    known = ClassList(classes)
    found = Found(where, {}, skipped=listing.skipped, is_folder=True, layout="class folders")
    folders = _Folders(listing, known)
    places = _splits_on_top(folders, known, found) or _splits_among_classes(folders, known, found)
    places = _listed_classes(folders, places, known, found)

    paths: dict[str, list[str]] = defaultdict(list)
    labels: dict[str, list[str | None]] = defaultdict(list)
    names: dict[str, set[str]] = defaultdict(set)
    loose = 0
    for trail, files in folders.files.items():
        split, inner = places[trail]
        in_pool = any(role(name) == "unlabelled" for name in trail)
        label = inner[0] if inner and "unlabelled" not in (found.role(split), role(inner[0])) else None
        if label:
            names[split].add(label)
        if in_pool and found.role(split) == "train":
            split = "unlabelled"
        if files:
            paths[split] += files
            labels[split] += [None if in_pool else label] * len(files)
        loose += len(files) if not inner and found.role(split) == "train" else 0
    for split in {**paths, **names}:
        found.splits[split] = Part.named(Files(paths[split]), labels[split], names[split])
    if loose and any(names[split] for split in found.names_for("train")):
        found.notes.append(f"Took {counted(loose, 'image')} outside the class folders as unlabelled.")
    if not any(names.values()):
        found.layout = "a folder of images"
    return found


def _splits_on_top(folders: _Folders, known: ClassList, found: Found) -> Places | None:
    """`train` beside `bus` is a class. Beside `test`, it is a split."""
    tops = folders.children[()]
    roles = {top: role(top) for top in tops}
    nested = any(
        role(name) != "unlabelled" for top in tops if roles[top] == "train" for name in folders.children[top,]
    )
    if None in roles.values() and not (nested and set(HELD_OUT) & set(roles.values())):
        found.roles = _other_spellings(folders, [top for top in tops if known.index(top) is None])
        kinds = {found.role(top) for top in tops}
        if not found.roles or (None in kinds and not kinds & set(HELD_OUT)):
            found.roles = {}
            return None
        found.notes.append(f"Read the folders {some([f'{t!r} as {k}' for t, k in found.roles.items()])}.")
    if any(found.role(top) != "unlabelled" for top in tops):
        found.layout = "split folders of class folders"

    # A split's classes may lie a level further down, as in train/train/cat or val/images.
    depths, wrappers, classes = {}, set(), set()
    for top in sorted(tops, key=lambda top: found.role(top) != "train"):
        trail: Trail = (top,)
        while (inner := folders.only_child(trail)) and inner not in classes and known.index(inner) is None:
            wraps = len(folders.children[(*trail, inner)]) > 1 and found.role(top) == "train"
            doubled = mention(inner) == found.role(top) or inner.lower() in CONTAINERS
            if role(inner) == "unlabelled" or not (wraps or doubled or inner in wrappers):
                break
            wrappers.add(inner)
            trail = (*trail, inner)
        depths[top] = len(trail)
        classes.update(folders.children[trail])
    return {t: (t[0], t[depths[t[0]] :]) if t else ("train", t) for t in folders.files}


def _other_spellings(folders: _Folders, tops: list[str]) -> dict[str, str]:
    """Folders such as `seg_train` are splits if their names match, or if they hold the same classes."""
    alike = families(tops)
    if len(alike) > 1:
        return {}
    roles = {top: kind for top in tops if (kind := mention(top))}
    train, held_out = (
        {name for top in roles if roles[top] in kinds for name in folders.names_under(top)}
        for kinds in (("train",), HELD_OUT)
    )
    return roles if train & held_out else next(iter(alike.values()), {})


def _splits_among_classes(folders: _Folders, known: ClassList, found: Found) -> Places:
    """The splits of cat/test, of cat_test, and of test/cat beside cat."""
    tops = folders.children[()]
    starts: Places = {}
    alike = families([top for top in tops if known.index(top) is None])
    for name, roles in alike.items() if len(alike) > 1 else ():
        starts |= {(top,): (kind, (name,)) for top, kind in roles.items() if name}
    for top in (top for top in tops if (top,) not in starts and role(top) != "unlabelled"):
        inner = folders.children[top,]
        roles = {name: kind for name in inner if (kind := role(name)) and known.index(name) is None}
        roles |= next(iter(families(inner).values()), {})
        if (kind := mention(top)) and kind in HELD_OUT and _holds_classes(folders, top):
            starts[top,] = (kind, ())
        elif set(roles.values()) & set(HELD_OUT) and ("train" in roles.values() or len(roles) == len(inner)):
            starts |= {(top, name): (kind, (top,)) for name, kind in roles.items()}
        elif known.index(top) is None and (
            role(top) in HELD_OUT or (kind and inner and not folders.files[top,])
        ):
            found.notes.append(f"Took {top!r} for a class. If it is a split, give that folder as the source.")
    if starts:
        found.layout = "class folders with their own splits"
        found.notes.append(f"Read {some(['/'.join(t) + ' as ' + s for t, (s, _) in starts.items()], 4)}.")

    places: Places = {}
    for trail in folders.files:
        start = next((trail[:n] for n in (1, 2) if trail[:n] in starts), ())
        split, first = starts.get(start, ("train", ()))
        places[trail] = split, first + trail[len(start) :]
    return places


def _holds_classes(folders: _Folders, top: str) -> bool:
    """Whether its subfolders are named like the folders beside it, or like theirs."""
    others = {name for trail in folders.files if trail[:1] != (top,) for name in trail[:2]}
    return any(name in others and not role(name) for name in folders.children[top,])


def _listed_classes(folders: _Folders, places: Places, known: ClassList, found: Found) -> Places:
    """A folder's subfolders belong to its class, unless the list of classes names them and not it."""
    depths = {
        trail: next((n for n, name in enumerate(inner) if known.index(name) is not None), None)
        for trail, (_, inner) in places.items()
    }
    groups = {places[trail][1][0] for trail, depth in depths.items() if depth}
    if groups:
        found.layout += ", nested in groups"
        all_groups = 0 not in depths.values()
        for trail, (split, inner) in places.items():
            if inner and (inner[0] in groups or all_groups):
                held_out = [kind for kind in map(role, inner[: depths[trail]]) if kind and kind in HELD_OUT]
                split = held_out[0] if held_out and found.role(split) == "train" else split
                places[trail] = split, () if depths[trail] is None else inner[depths[trail] :]
        return places

    trained = {
        t: inner for t, (split, inner) in places.items() if found.role(split) == "train" and folders.files[t]
    }
    trained = {trail: inner for trail, inner in trained.items() if inner and role(inner[0]) != "unlabelled"}
    if held := ["/".join(t) for t, inner in trained.items() if any(role(n) in HELD_OUT for n in inner[1:])]:
        found.notes.append(f"Took {some(held, 3)} for training images. If they are not, move them to test/.")
    seconds, firsts = {inner[:2] for inner in trained.values()}, {inner[0] for inner in trained.values()}
    if not known.names and len(seconds) > len(firsts) > 1 and all(len(inner) > 1 for inner in seconds):
        example = "/".join(min(seconds))
        found.notes.append(
            f"The classes are the outer folders. For inner ones ({example}), list them in --classes. "
            "For groups such as patients, give --group-level 1 for the inner folders, or 2 for the outer."
        )
    return places
