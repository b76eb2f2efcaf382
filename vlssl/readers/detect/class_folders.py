"""The split and the class that each folder's name gives its images."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from vlssl.data.collection import counted, some
from vlssl.readers.classes.matching import ClassList
from vlssl.readers.classes.names import means_not_labelled
from vlssl.readers.common.split_names import HELD_OUT, bare_role, mentioned_role, split_families, split_role
from vlssl.readers.common.walking import CONTAINER_FOLDERS, Trail
from vlssl.readers.context import Context
from vlssl.readers.layout import FolderMeaning, FolderPlan
from vlssl.readers.notes import Topic
from vlssl.runtime.errors import VlsslError
from vlssl.runtime.quoting import shell_words

_LABELLED = re.compile(r"labell?ed([_ -]?(set|data|images?|imgs?|photos|pictures))?", re.IGNORECASE)


class _Position(NamedTuple):
    """A folder's split, and what remains of its trail. That starts with its class, if it has one."""

    split: str
    rest: Trail


_Positions = dict[Trail, _Position]


class _Tree:
    """The folders that could be splits or classes, below any folders that only wrap them."""

    def __init__(self, sizes: Mapping[Trail, int], non_empty: Collection[Trail], listed: ClassList) -> None:
        # A folder with other files and no image, such as a saved model, is no class. An empty folder is one.
        with_images = _with_ancestors(trail for trail, size in sizes.items() if size)
        without_images = _with_ancestors(non_empty) - with_images - {()}
        kept = {trail: size for trail, size in sizes.items() if without_images.isdisjoint(_ancestors(trail))}
        self._index(kept)
        self.wrapper = self._find_wrapper(listed)
        depth = len(self.wrapper)
        self._index({trail[depth:]: size for trail, size in kept.items() if len(trail) >= depth})

    def _index(self, sizes: dict[Trail, int]) -> None:
        self.sizes = sizes
        self.children: dict[Trail, list[str]] = defaultdict(list)
        for trail in filter(None, sizes):
            self.children[trail[:-1]].append(trail[-1])

    def _find_wrapper(self, listed: ClassList) -> Trail:
        """A chain of lone folders, such as `download/photos`, that ends above several folders or a split."""
        trail: Trail = ()
        while True:
            child = self.only_child(trail)
            if (
                not child
                or split_role(child)
                or self.sizes[(*trail, child)]
                or (trail and trail[-1] in listed)
            ):
                return ()
            trail = (*trail, child)
            if len(self.children[trail]) > 1 or any(map(split_role, self.children[trail])):
                return trail

    @property
    def tops(self) -> list[str]:
        return self.children[()]

    def only_child(self, trail: Trail) -> str | None:
        """The subfolder of a folder that holds nothing else."""
        children = self.children[trail]
        return children[0] if len(children) == 1 and not self.sizes[trail] else None

    def names_under(self, tops: Collection[str]) -> set[str]:
        return {name for trail in self.sizes if trail and trail[0] in tops for name in trail[1:]}


def _ancestors(trail: Trail) -> list[Trail]:
    """The folder and all those above it."""
    return [trail[:depth] for depth in range(len(trail) + 1)]


def _with_ancestors(trails: Iterable[Trail]) -> set[Trail]:
    return {ancestor for trail in trails for ancestor in _ancestors(trail)}


def plan_folders(
    sizes: Mapping[Trail, int], non_empty: Collection[Trail], root: str, context: Context
) -> FolderPlan:
    """Decide what each folder means.

    Args:
        sizes: The number of images directly in each folder.
        non_empty: The folders that directly hold any file.
        root: The path of the top folder, for messages.
        context: A name that the user listed is a class, even if it looks like a split.
    """
    listed = context.listed_classes
    tree = _Tree(sizes, non_empty, listed)
    plan = FolderPlan("class folders")
    positions = _splits_on_top(tree, listed, plan)
    if positions is None:
        positions = _splits_among_classes(tree, listed, plan)
        if not context.is_pool and not context.listed_names:
            _refuse_splits_as_classes(tree, positions, os.path.join(root, *tree.wrapper), context)
    if any(_depth_of_listed_class(position.rest, listed) for position in positions.values()):
        positions = _at_listed_classes(positions, listed, plan)
    else:
        _note_inner_folders(tree, positions, listed, plan)

    classes = defaultdict(set)
    loose_images = 0
    for trail, (split, rest) in positions.items():
        name = rest[0] if rest and "unlabelled" not in (plan.role(split), split_role(rest[0])) else None
        if name:
            classes[split].add(name)
        if not rest and plan.role(split) == "train":
            loose_images += tree.sizes[trail]
        is_unsorted_part = not context.by_earlier_rules and any(map(means_not_labelled, rest[1:]))
        if is_unsorted_part or any(split_role(folder) == "unlabelled" for folder in trail):
            split, name = ("unlabelled" if plan.role(split) == "train" else split), None
        plan.meanings[(*tree.wrapper, *trail)] = FolderMeaning(split, name)
    plan.classes = {split: sorted(names) for split, names in classes.items()}
    if loose_images and any(plan.role(split) == "train" for split in classes):
        text = f"Took {counted(loose_images, 'image')} outside the class folders as unlabelled."
        plan.notes.add(Topic.FOLDER_CLASSES, text)
    if not classes:
        plan.summary = "a folder of images"
    return plan


def _splits_on_top(tree: _Tree, listed: ClassList, plan: FolderPlan) -> _Positions | None:
    """Read `train/cat` and `test/cat`. None if the top folders are classes, as `train` is beside `bus`."""
    roles = _unusual_split_names(tree, listed)
    if roles is None:
        return None
    plan.roles = roles
    if roles:
        read_as = some([f"{top!r} as {role}" for top, role in roles.items()])
        plan.notes.add(Topic.SPLITS, f"Read the folders {read_as}.")
    if any(plan.role(top) != "unlabelled" for top in tree.tops):
        plan.summary = "split folders of class folders"

    depths = _class_depths(tree, listed, plan)
    positions = {}
    for trail in tree.sizes:
        positions[trail] = _Position(trail[0], trail[depths[trail[0]] :]) if trail else _Position("train", ())
    return positions


def _unusual_split_names(tree: _Tree, listed: ClassList) -> dict[str, str] | None:
    """The roles of the top folders whose names alone do not tell them. None if the tops are not splits."""
    usual = {top: split_role(top) for top in tree.tops}
    train_has_classes = any(
        split_role(name) != "unlabelled"
        for top in usual
        if usual[top] == "train"
        for name in tree.children[top,]
    )
    if None not in usual.values() or (train_has_classes and set(HELD_OUT) & set(usual.values())):
        return {}

    unlisted = [top for top in tree.tops if top not in listed]
    roles = _roles_by_resemblance(tree, unlisted)
    roles |= {top: "train" for top in unlisted if _LABELLED.fullmatch(top) and tree.children[top,]}
    if train_has_classes or "train" in roles.values():
        roles |= {top: "unlabelled" for top in unlisted if means_not_labelled(top)}
    all_roles = {roles.get(top) or usual[top] for top in tree.tops}
    has_other_folders = None in all_roles and not all_roles & set(HELD_OUT)
    return roles if roles and not has_other_folders else None


def _roles_by_resemblance(tree: _Tree, tops: list[str]) -> dict[str, str]:
    """Folders such as `seg_train` are splits if their names match, or if they hold the same classes."""
    families = split_families(tops)
    if len(families) > 1:  # such as `cat_train` and `dog_train`
        return {}
    roles = {top: role for top in tops if (role := mentioned_role(top))}
    in_train = tree.names_under([top for top, role in roles.items() if role == "train"])
    in_held_out = tree.names_under([top for top, role in roles.items() if role in HELD_OUT])
    return roles if in_train & in_held_out else next(iter(families.values()), {})


def _class_depths(tree: _Tree, listed: ClassList, plan: FolderPlan) -> dict[str, int]:
    """How deep each split's classes lie. They may be further down, as in `train/train/cat`."""
    depths = {}
    wrappers: set[str] = set()
    classes: set[str] = set()
    for top in sorted(tree.tops, key=lambda top: plan.role(top) != "train"):
        role = plan.role(top)
        trail: Trail = (top,)
        while (child := tree.only_child(trail)) and child not in classes and child not in listed:
            holds_the_classes = role == "train" and len(tree.children[(*trail, child)]) > 1
            says_nothing = mentioned_role(child) == role or child.lower() in CONTAINER_FOLDERS
            if split_role(child) == "unlabelled" or not (
                holds_the_classes or says_nothing or child in wrappers
            ):
                break
            wrappers.add(child)
            trail = (*trail, child)
        depths[top] = len(trail)
        classes.update(tree.children[trail])
    return depths


def _splits_among_classes(tree: _Tree, listed: ClassList, plan: FolderPlan) -> _Positions:
    """Read `cat/test`, `cat_test`, and `test/cat` beside `cat`. Any other folder is for training."""
    starts: _Positions = {}  # the folders at which a split begins
    families = split_families([top for top in tree.tops if top not in listed])
    for class_name, roles in families.items():
        if class_name and len(families) > 1:
            starts |= {(top,): _Position(role, (class_name,)) for top, role in roles.items()}
    for top in tree.tops:
        if (top,) in starts or split_role(top) == "unlabelled":
            continue
        role = mentioned_role(top)
        if role and role in HELD_OUT and _holds_classes(tree, top):
            starts[top,] = _Position(role, ())
        else:
            for name, inner_role in _splits_inside(tree.children[top,], listed).items():
                starts[top, name] = _Position(inner_role, (top,))
    if starts:
        plan.summary = "class folders with their own splits"
        read_as = [f"{'/'.join(trail)} as {position.split}" for trail, position in starts.items()]
        plan.notes.add(Topic.SPLITS, f"Read {some(read_as, 4)}.")

    positions = {}
    for trail in tree.sizes:
        start = next((trail[:depth] for depth in (1, 2) if trail[:depth] in starts), ())
        split, rest = starts.get(start, _Position("train", ()))
        positions[trail] = _Position(split, rest + trail[len(start) :])
    return positions


def _splits_inside(subfolders: list[str], listed: ClassList) -> dict[str, str]:
    """The roles of a class's subfolders, if they divide it into splits. `valid` beside `fake` does not."""
    roles = {name: role for name in subfolders if (role := split_role(name)) and name not in listed}
    roles |= next(iter(split_families(subfolders).values()), {})
    has_held_out = bool(set(roles.values()) & set(HELD_OUT))
    return roles if has_held_out and ("train" in roles.values() or len(roles) == len(subfolders)) else {}


def _holds_classes(tree: _Tree, top: str) -> bool:
    """Whether its subfolders are named like the folders beside it, or like their subfolders."""
    others = {name for trail in tree.sizes if trail[:1] != (top,) for name in trail[:2]}
    return any(name in others and not split_role(name) for name in tree.children[top,])


def _refuse_splits_as_classes(tree: _Tree, positions: _Positions, root: str, context: Context) -> None:
    """Refuse a folder such as `test/` with loose images, which would become a class beside the real ones."""
    lower_case_tops = {top.lower() for top in tree.tops}
    all_are_alike = len(set(map(bare_role, tree.tops))) == 1  # as the classes `test1` and `test2` are
    for top in tree.tops:
        is_class = positions[top,].rest[:1] == (top,)
        is_stated = top in context.stated_classes or top in context.known_classes
        if not is_class or is_stated or f"in{top.lower()}" in lower_case_tops:
            continue
        folder = os.path.join(root, top)
        if (split_role(top) if all_are_alike else bare_role(top)) in HELD_OUT:
            raise VlsslError(
                f"{folder} is named like a split, but it has no class folders like those beside it. "
                f"To use its images without labels, give --unlabelled {shell_words(folder)}. "
                "To test on them, sort them into class folders. "
                "If it is a class, list it with the others in --classes."
            )
        subfolders = [name for name in tree.children[top,] if not split_role(name)]
        if split_role(top) == "train" and len(subfolders) > 1 and not tree.sizes[top,]:
            raise VlsslError(
                f"{folder} seems to hold the class folders, but the folders beside it are not splits. "
                "Give it as the source. If it is a class, list it with the others in --classes."
            )


def _depth_of_listed_class(rest: Trail, listed: ClassList) -> int | None:
    return next((depth for depth, name in enumerate(rest) if name in listed), None)


def _at_listed_classes(positions: _Positions, listed: ClassList, plan: FolderPlan) -> _Positions:
    """Read `pets/cat` as `cat`, because the user listed `cat` and not `pets`."""
    plan.summary += ", nested in groups"
    depths = {trail: _depth_of_listed_class(position.rest, listed) for trail, position in positions.items()}
    outer_folders = {positions[trail].rest[0] for trail, depth in depths.items() if depth}
    all_are_outer = 0 not in depths.values()
    nested = dict(positions)
    for trail, (split, rest) in positions.items():
        if not rest or not (all_are_outer or rest[0] in outer_folders):
            continue
        depth = depths[trail]
        held_out = [role for role in map(split_role, rest[:depth]) if role and role in HELD_OUT]
        if held_out and plan.role(split) == "train":
            split = held_out[0]
        nested[trail] = _Position(split, () if depth is None else rest[depth:])
    return nested


def _note_inner_folders(tree: _Tree, positions: _Positions, listed: ClassList, plan: FolderPlan) -> None:
    """A class's subfolders belong to it. Say so where they could also be splits, classes or groups."""
    trained = {}
    for trail, (split, rest) in positions.items():
        if plan.role(split) == "train" and tree.sizes[trail] and rest and split_role(rest[0]) != "unlabelled":
            trained[trail] = rest
    like_splits = [
        "/".join(trail) for trail, rest in trained.items() if set(map(split_role, rest[1:])) & {*HELD_OUT}
    ]
    if like_splits:
        text = f"Took {some(like_splits, 3)} for training images. If they are not, move them to test/."
        plan.notes.add(Topic.FOLDER_CLASSES, text)
    outer = {rest[0] for rest in trained.values()}
    inner = {rest[:2] for rest in trained.values()}
    if not listed.names and len(inner) > len(outer) > 1 and all(len(rest) == 2 for rest in inner):
        plan.notes.add(
            Topic.FOLDER_CLASSES,
            f"The classes are the outer folders. For inner ones ({'/'.join(min(inner))}), list them in "
            "--classes. For groups such as patients, give --group-level 1 for the inner folders, or 2 for "
            "the outer.",
        )
