"""What the solver noticed about the data, in words."""

import numpy as np

from vlssl.data.collection import Data, counted, some
from vlssl.models.probe_head import OUTSIDER
from vlssl.probe.groups import near_copies
from vlssl.probe.pipeline import Probe
from vlssl.probe.space import Features

TWINS = 0.9  # the least cosine between a held-out and a training image that is worth a warning
UNEVEN = 3.0  # times its equal share, or half of all, from which the largest class is worth a remark


def remarks(probe: Probe, data: Data, shares_stated: bool) -> list[str]:
    lines, solution = [], probe.solution
    given, pool = data.train.labels >= 0, (data.train.labels < 0) & ~data.others(data.train)
    sizes = np.unique(solution.groups[given], return_counts=True)[1]
    if not data.group_names and (sizes > 1).any():
        lines.append(
            f"Among the labelled images, {int(sizes[sizes > 1].sum()):,} are near copies of others. "
            f"They count as {counted(int((sizes > 1).sum()), 'group')}, each held out as one."
        )
    if flagged := int((probe.model.outsider_scores_of(probe.features)[pool] > OUTSIDER).sum()):
        lines.append(f"The model flags {counted(flagged, 'unlabelled image')} as like none of the classes.")
    largest, share = data.classes[solution.shares.argmax()], float(solution.shares.max())
    if (
        not shares_stated
        and pool.any()
        and share > min(UNEVEN / len(data.classes), 0.5 + 0.5 / len(data.classes))
    ):
        lines.append(
            f"About {share:.0%} of the images seem to be {largest}. If you know better, give --shares."
        )
    return lines


def cautions(probe: Probe, data: Data, val: Features, test: Features) -> list[str]:
    """Reasons why an accuracy may be too high."""
    lines, space = [], probe.solution.space
    if probe.solution.alike and not len(data.test):
        lines.append(
            "All the images of some class are near copies of each other, so the estimate cannot show how the "
            "model does on other pictures of it. Add some, or name the groups with --group-column."
        )
    for kind, images, features in (("validation", data.val, val), ("test", data.test, test)):
        if not len(images) or probe.solution.alike:
            continue
        pairs = near_copies(features, space.place(features)[0], probe.features, space.points, TWINS)
        if twins := np.flatnonzero(np.diff(pairs.indptr)).tolist():
            lines.append(
                f"Near copies of {len(twins):,} of the {counted(len(images), f'{kind} image')} are among the "
                f"training images, which flatters that accuracy: {some([images.name(i) for i in twins], 3)}."
            )
    return lines
