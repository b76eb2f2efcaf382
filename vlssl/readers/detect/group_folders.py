"""Folders that are groups, such as patients. The classes are found as if those folders were not there."""

import re
from collections import Counter
from collections.abc import Mapping

from vlssl.readers.common.group_names import group_folder_depth
from vlssl.readers.common.split_names import mentioned_role, split_role
from vlssl.readers.common.walking import Listing, Trail
from vlssl.readers.context import Context
from vlssl.readers.detect.class_folders import plan_folders
from vlssl.readers.layout import FolderPlan

GroupDepths = Mapping[Trail, int]  # for each folder in a group, where in its trail the group's name stands


def plan_with_groups(listing: Listing, depths: GroupDepths, context: Context) -> FolderPlan:
    """Plan the folders without the groups' folders, and then give each folder its group."""
    without_group = {}
    sizes: Counter[Trail] = Counter()
    for trail, files in listing.images.items():
        depth = depths.get(trail)
        without_group[trail] = trail if depth is None else trail[:depth] + trail[depth + 1 :]
        sizes[without_group[trail]] += len(files)
    non_empty = {without_group[trail] for trail in listing.non_empty}
    plan = plan_folders(sizes, non_empty, str(listing.root), context)

    meanings = {}
    for trail, shorter in without_group.items():
        if shorter in plan.meanings and listing.images[trail]:
            group = trail[depths[trail]] if trail in depths else None
            meanings[trail] = plan.meanings[shorter]._replace(group=group)
    plan.meanings = meanings
    return plan


def recognised_groups(listing: Listing, context: Context) -> GroupDepths:
    """The folders named like `patient7`, unless they are known to be classes."""

    def is_class(name: str) -> bool:
        return name in context.known_classes or name in context.stated_classes

    depths = {}
    for trail in listing.images:
        depth = group_folder_depth(trail, is_class)
        if depth is not None:
            depths[trail] = depth
    names = {trail[depth] for trail, depth in depths.items()}
    return depths if len(names) > 1 or not context.is_main else {}


def groups_at_level(listing: Listing, level: int, *, is_pool: bool) -> GroupDepths:
    """The folders at --group-level.

    The level counts up from the depth at which most folders of images lie. So an image that lies deeper
    stays in its group, and one that lies directly in a class's folder has none.
    """
    with_images = [trail for trail, files in listing.images.items() if files and _pool_depth(trail) is None]
    lengths = Counter(len(_depths_without_splits(trail)) for trail in with_images)
    usual_length = max(lengths, key=lambda length: (lengths[length], length), default=0)
    index = max(usual_length - level, 0) if is_pool else usual_length - level

    depths = {}
    for trail in listing.images:
        candidates, pool_depth = _depths_without_splits(trail), _pool_depth(trail)
        if 0 <= index < len(candidates) and (pool_depth is None or candidates[index] < pool_depth):
            depths[trail] = candidates[index]
        elif pool_depth is not None:  # a pool has no class folders, so it may have fewer levels
            inside_pool = [depth for depth in candidates if depth > pool_depth]
            if inside_pool:
                depths[trail] = inside_pool[-min(level, len(inside_pool))]
    return depths


def _depths_without_splits(trail: Trail) -> list[int]:
    """At the top, `seg_train` is a split too, but `test_plot_4` is not."""
    depths = []
    for depth, name in enumerate(trail):
        is_split_on_top = depth == 0 and mentioned_role(name) is not None and not re.search(r"\d", name)
        if not split_role(name) and not is_split_on_top:
            depths.append(depth)
    return depths


def _pool_depth(trail: Trail) -> int | None:
    return next((depth for depth, name in enumerate(trail) if split_role(name) == "unlabelled"), None)
