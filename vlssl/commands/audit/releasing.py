"""Handing an audit's answers to its project, as a source of labels like any other."""

from pathlib import Path

from vlssl.commands.audit.answers import as_cell
from vlssl.data.collection import NO_GROUP, NONE_OF_THESE, ImageSet
from vlssl.options.fit import FitOptions
from vlssl.project.audit_folder import AuditRecord, Batch, Label
from vlssl.project.class_history import Rename, follow_renames
from vlssl.project.project import Project
from vlssl.project.update import ProjectUpdate
from vlssl.runtime.errors import VlsslError
from vlssl.storage.atomic import replacing
from vlssl.storage.tables import write_table

RELEASED = "released.jsonl"  # it is ASCII, and so suits any --encoding that the project remembers


def release_answers(
    file: Path, record: AuditRecord, batch: Batch, images: ImageSet, project: Project | None
) -> int:
    """Write the answers to `file`, give it to the project if there is one, and count them.

    The classes have today's names, and a label that the project got after the audit's answer stays.
    """
    state = project.state() if project else None
    renames = state.classes.renames_after(record.drawn) if state else []
    rows = []
    for position, answer in sorted(record.answers.items()):
        decision = state.picture(images.digest(position)).last_label if state else None
        if answer.label is None or (decision and decision.is_after(answer.time)):
            continue
        group = batch.groups[position]
        row = {
            "path": images.name(position),
            "label": as_cell(_renamed(answer.label, renames)),
            "group": None if group == NO_GROUP else str(batch.group_names[group]),
        }
        rows.append(row)
    if not rows:
        raise VlsslError("The audit has no label to release. Label its sample first.")
    columns = ["path", "label", *(["group"] if len(batch.group_names) else [])]
    with replacing(file) as draft:
        write_table(draft, dict.fromkeys(columns, str), rows, file.suffix)
    if project:
        update = ProjectUpdate(project.folder, FitOptions.of(labels=[str(file)]))
        update.read(allow_no_classes=True)
        update.save()
    return len(rows)


def _renamed(label: str | tuple[str, ...], renames: list[Rename]) -> Label:
    if isinstance(label, str):
        return follow_renames(label, renames)
    names = dict.fromkeys(follow_renames(name, renames) for name in label)
    return tuple(name for name in names if name != NONE_OF_THESE)
