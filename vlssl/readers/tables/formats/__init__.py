"""Table formats. To add one, write a function from a `TableFile` to a `Sheet`, and list it here."""

from collections.abc import Callable

from vlssl.readers.tables.formats import cvat, delimited, excel, frames, json_tables
from vlssl.readers.tables.sheet import Sheet, TableFile

READERS: dict[str, Callable[[TableFile], Sheet]] = {
    ".csv": delimited.read,
    ".tsv": delimited.read,
    ".txt": delimited.read,
    ".lst": delimited.read,
    ".json": json_tables.read,
    ".jsonl": json_tables.read,
    ".ndjson": json_tables.read,
    ".xlsx": excel.read,
    ".xlsm": excel.read,
    ".parquet": frames.read_parquet,
    ".xml": cvat.read,
}
