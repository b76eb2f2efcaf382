"""The reader, with its options as keywords."""

from vlssl.options.data import DataOptions
from vlssl.readers import reading


def read_data(source, *, allow_no_classes=False, check_overlap=True, **options):
    return reading.read_data(
        source, DataOptions.of(**options), allow_no_classes=allow_no_classes, check_overlap=check_overlap
    )
