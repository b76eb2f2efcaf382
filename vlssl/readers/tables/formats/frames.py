"""Tables whose cells have types: Parquet files and pandas DataFrames."""

from typing import Any

import numpy as np

from vlssl.readers.tables.sheet import Sheet, SheetRow, TableFile, unnamed_column
from vlssl.runtime.errors import VlsslError


def read_parquet(file: TableFile) -> Sheet:
    import pyarrow.parquet

    try:
        rows = pyarrow.parquet.read_table(file.path).to_pylist()
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise VlsslError(f"{file.path} is not a readable Parquet file: {error}. Export it again.") from error
    return Sheet([SheetRow(number, cells) for number, cells in enumerate(rows, 1)])


def read_frame(frame: Any) -> Sheet:
    if frame.index.dtype.kind not in "iu":  # the paths may be the index
        frame = frame.reset_index(allow_duplicates=True)
    has_no_headings = list(frame.columns) == list(range(frame.shape[1]))
    columns = [unnamed_column(name + 1) if has_no_headings else str(name) for name in frame.columns]
    with_none_for_missing = frame.astype(object).where(frame.notna(), None)
    sheet = Sheet([], "a DataFrame")
    for number, row in enumerate(with_none_for_missing.itertuples(index=False, name=None), 1):
        cells = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in row]
        sheet.rows.append(SheetRow(number, dict(zip(columns, cells, strict=True))))
    return sheet
