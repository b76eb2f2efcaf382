"""What the user may want to improve in their data before waiting for a model. None of it is an error."""

from vlssl.data.collection import NO_GROUP, Data, counted, some
from vlssl.readers.classes.names import names_can_guide, near_twins
from vlssl.readers.notes import Notes, Topic


def advise(data: Data) -> Notes:
    notes = Notes()
    _on_classes(data, notes)
    if data.multi_label:
        _on_several_labels(data, notes)
    ungrouped = int(((data.train.groups == NO_GROUP) & (data.train.labels >= 0)).sum())
    if data.group_names and ungrouped:
        count = counted(ungrouped, "labelled image")
        notes.add(Topic.GROUPS, f"No group is known for {count}, so each counts as a separate group.")
    return notes


def advice_on_meaningless_names(data: Data) -> str | None:
    """The note for class names such as `0` or `A3`, or None if the names or descriptions are words."""
    texts = [data.descriptions.get(name, name) for name in data.classes]
    if not texts or names_can_guide(texts):
        return None
    examples = some([repr(name) for name in data.classes[:3]])
    return (
        f"Class names such as {examples} cannot guide the model. "
        "Names or descriptions in words (--classes) would help it."
    )


def _on_classes(data: Data, notes: Notes) -> None:
    if text := advice_on_meaningless_names(data):
        notes.add(Topic.CLASSES, text)
    if twins := [f"{first!r} and {second!r}" for first, second in near_twins(data.classes)]:
        text = f"These classes are spelt nearly alike: {some(twins)}. If they are one, spell them alike."
        notes.add(Topic.CLASSES, text)
    empty = [repr(name) for name, count in data.class_counts(data.train).items() if not count]
    if 0 < len(empty) < len(data.classes):
        text = f"No image is labelled {some(empty, 20)}, so only the name can teach such a class."
        notes.add(Topic.CLASSES, text)


def _on_several_labels(data: Data, notes: Notes) -> None:
    present = data.train.present(len(data.classes))[data.train.labels >= 0]
    if not len(present):
        return
    if present.sum(axis=1).max() < 2:
        text = "No labelled image has two classes. If every image has exactly one, leave out --multi-label."
        notes.add(Topic.LABELS, text)
    if always := [repr(name) for name, column in zip(data.classes, present.T, strict=True) if column.all()]:
        text = (
            f"Every labelled image has {some(always)}. Label some images without it, to show the difference."
        )
        notes.add(Topic.LABELS, text)
