"""Reads the inputs, and sums up an answer."""

from __future__ import annotations

from pathlib import Path

import polars as pl
import pyarrow as pa


def digest(rows: pa.Table | pl.DataFrame) -> list[object]:
    """The columns, the row count and a sum of row hashes, which no order of rows changes."""
    total = 0
    for start in range(0, len(rows), 1 << 20):
        part = pl.DataFrame(rows.slice(start, 1 << 20))
        total += part.hash_rows().cast(pl.Int128).sum()
    names = rows.column_names if isinstance(rows, pa.Table) else rows.columns
    return [names, len(rows), total]


def read(data: Path, name: str) -> pa.Table:
    with pa.OSFile(str(data / f"{name}.arrow")) as file:
        return pa.ipc.open_file(file).read_all()
