"""A threshold in plain words: its promise, what it does, and what it costs."""

from vlssl.data.collection import counted
from vlssl.models.class_threshold import ClassThreshold


def describe(threshold: ClassThreshold) -> str:
    name, before, after = repr(threshold.name), threshold.before, threshold.after
    is_recall = threshold.measure == "recall"
    if threshold.threshold is None:
        return threshold.lapse_warning()
    value = f"{threshold.threshold:.6g}"
    if is_recall:
        effect = f"An image is labelled {name} if its probability of that is at least {value}."
    else:
        effect = f"A guess of {name} is marked for review if its probability is under {value}."
    scope = "the model's pool only" if threshold.evidence.for_pool else "new images like those"
    if threshold.is_cross_fitted:
        scope = "the pool and, as judged by refits that left those images out, for new images like them"
    lines = [
        f"At least {threshold.goal}, with {100 * threshold.confidence:g}% confidence.",
        effect,
        f"Of the images of {name}, it finds {_change(before.recall, after.recall)}.",
        f"Of those labelled {name}, the share that is right is {_change(before.precision, after.precision)}.",
        *([] if is_recall else [f"About {after.review:.0%} of all images are marked for review."]),
        f"Those figures are from {counted(threshold.images, 'image')} of {threshold.evidence}.",
        f"The target holds for {scope}.",
    ]
    return "\n  ".join(lines)


def _change(before: float | None, after: float | None) -> str:
    without = "" if before is None else f" ({before:.0%} without the threshold)"
    return ("unknown" if after is None else f"{after:.0%}") + without
