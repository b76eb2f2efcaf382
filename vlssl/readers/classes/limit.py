"""The one limit on the number of classes."""

from vlssl.runtime.errors import VlsslError

MAX_CLASSES = 5000  # the probe holds several arrays of (images, classes)


def check_class_count(count: int, where: str, *, may_be_ids: bool = False) -> None:
    """Refuse too many classes.

    Args:
        count: How many there would be.
        where: Names what has them, and begins the message.
        may_be_ids: Whether they were found in a table or in folders, where ids can pass for classes.
    """
    if count <= MAX_CLASSES:
        return
    hint = " If they are ids and not classes, choose the labels with --label-column or --classes."
    raise VlsslError(
        f"{where} would give {count:,} classes, and the limit is {MAX_CLASSES:,}. "
        f"Use fewer classes, or divide them among several models.{hint if may_be_ids else ''}"
    )
