"""Parquet files, whose few bytes can stand for a very large table."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nesy.data.formats.limits import check_shape, check_size
from nesy.errors import InputError
from nesy.files import FilePath


def read_parquet(path: FilePath) -> pd.DataFrame:
    """From a file, or a folder of them."""
    try:
        _check_unpacked(path)
        frame = pd.read_parquet(path)
        return frame.reset_index() if any(frame.index.names) else frame
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Damaged metadata can fail anywhere in pyarrow or pandas.
        raise InputError(f"Cannot read {path} as Parquet ({error}). Save it again.") from None


def _check_unpacked(path: FilePath) -> None:
    rows = size = 0
    for part in pq.ParquetDataset(path).files:
        described = pq.read_metadata(part)
        columns = [described.schema.column(i) for i in range(described.num_columns)]
        check_shape(path, rows := rows + described.num_rows, len(columns))
        for group in map(described.row_group, range(described.num_row_groups)):
            # A column of lists has more values than rows.
            counts = (group.column(i).num_values * max(x.length, 8) for i, x in enumerate(columns))
            size += max(group.total_byte_size, sum(counts))
        check_size(path, size)
        # A long text is stored once, however many rows repeat it.
        texts = [column.path for column in columns if column.physical_type == "BYTE_ARRAY"]
        with pq.ParquetFile(part, read_dictionary=texts) as file:
            for name in texts:
                size += sum(map(_text_bytes, file.read([name]).column(0).chunks))
                check_size(path, size)


def _text_bytes(cells: pa.Array) -> int:
    if pa.types.is_dictionary(cells.type):
        return pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
    if pa.types.is_struct(cells.type):
        return sum(map(_text_bytes, cells.flatten()))
    return _text_bytes(cells.values) if pa.types.is_nested(cells.type) else 0
