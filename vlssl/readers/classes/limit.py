"""The one limit on the number of classes."""

from vlssl.runtime.errors import VlsslError

MAX_CLASSES = 5000  # the probe holds several arrays of (images, classes)


def check_class_count(count: int, where: str) -> None:
    """Refuse too many classes. `where` names what has them, or would have them, and begins the message."""
    if count > MAX_CLASSES:
        raise VlsslError(
            f"{where} would give {count:,} classes, and the limit is {MAX_CLASSES:,}. If these are ids and "
            "not classes, choose the labels with --label-column or --classes. Otherwise merge some classes, "
            "or divide them among several models."
        )
