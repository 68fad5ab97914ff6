"""What queries and writes give back."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _arguments, _display
from ._native import Rows
from ._runtime import require

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow


class WriteResult(NamedTuple):
    """What a write did."""

    inserted: int
    """Rows that are new."""
    updated: int
    """Rows that were replaced."""
    deleted: int
    """Rows that were removed."""
    version: int | None
    """The warehouse's version after the commit. None inside a transaction."""
    skipped: bool
    """True if ``app_version`` was already stored, so that nothing was done."""


class Readable:
    """The ways to read a table or a result."""

    def _read(self) -> Rows:
        raise NotImplementedError

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return [name for name, _ in self._read().columns()]

    @property
    def types(self) -> list[str]:
        """The types of the columns, as SQL spells them."""
        return [sql_type for _, sql_type in self._read().columns()]

    @property
    def schema(self) -> pyarrow.Schema:
        """The Arrow schema."""
        return require("pyarrow").schema(self._read())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Streams the rows to any library that reads Arrow."""
        return self._read().export()

    def to_arrow(self) -> pyarrow.Table:
        """Every row, as a pyarrow table."""
        reader = require("pyarrow").RecordBatchReader
        return reader.from_stream(self._read().cursor().read()).read_all()

    def to_batches(self, batch_size: int | None = None) -> pyarrow.RecordBatchReader:
        """The rows as a stream of pyarrow batches, in bounded memory.

        No batch has more than ``batch_size`` rows.
        """
        pa, rows = require("pyarrow"), self._read()
        if batch_size is not None:
            _arguments.whole_number("batch_size", batch_size, least=1)

        def batches() -> Iterator[pyarrow.RecordBatch]:
            cursor = rows.cursor()
            while chunk := cursor.read(1):
                yield from pa.RecordBatchReader.from_stream(chunk).read_all().to_batches(batch_size)

        return pa.RecordBatchReader.from_batches(pa.schema(rows), batches())

    def to_pandas(self) -> pandas.DataFrame:
        """Every row, as a pandas frame. Integers with NULLs stay integers, in a nullable dtype."""
        pd, table = require("pandas"), self.to_arrow()
        frame = pd.DataFrame(dict(enumerate(map(_series, table.columns))), copy=False)
        frame.columns = table.column_names
        return frame

    def _polars(self) -> polars.DataFrame:
        frame: polars.DataFrame = require("polars").DataFrame(self._read().cursor().read())
        return frame

    def fetchall(self) -> list[tuple[Any, ...]]:
        """Every row, as a tuple of Python values. This needs no other library."""
        return list(self)

    def to_dicts(self) -> list[dict[str, Any]]:
        """Every row, as a dict of Python values. This needs no other library."""
        rows = self._read()
        names = [name for name, _ in rows.columns()]
        return [dict(zip(names, row, strict=True)) for row in _tuples(rows)]

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """Streams the rows as tuples."""
        return _tuples(self._read())

    def _repr_html_(self) -> str:
        return _display.html(self._read())


def _tuples(rows: Rows) -> Iterator[tuple[Any, ...]]:
    cursor = rows.cursor()
    while chunk := cursor.read(1):
        yield from chunk.tuples()


def _series(column: pyarrow.ChunkedArray) -> pandas.Series:
    pa, pd = require("pyarrow"), require("pandas")
    if pa.types.is_integer(column.type) and column.null_count:
        dtype = pd.api.types.pandas_dtype(str(column.type).capitalize().replace("Uint", "UInt"))
        return column.to_pandas(types_mapper=lambda _: dtype)
    if _beyond_numpy(column.type, nested=False):
        return column.to_pandas(types_mapper=pd.ArrowDtype)
    return column.to_pandas(integer_object_nulls=True)


def _beyond_numpy(data_type: pyarrow.DataType, nested: bool) -> bool:
    """Whether pyarrow's default conversion would fail, or lose a map, zone or nanosecond."""
    pa = require("pyarrow")
    if pa.types.is_union(data_type) or pa.types.is_map(data_type) or data_type == pa.time64("ns"):
        return True
    if nested and (pa.types.is_timestamp(data_type) or pa.types.is_duration(data_type)):
        return True
    children = (data_type.field(at).type for at in range(data_type.num_fields))
    return any(_beyond_numpy(child, nested=True) for child in children)


class Result(Readable):
    """The outcome of a statement or a scan.

    Rows are computed when they are read, at the snapshot of when the result was made, and can be
    read any number of times. A write has already run, and has counts instead of rows.
    """

    def __init__(self, rows: Rows | None, written: WriteResult | None = None) -> None:
        self._rows = rows
        self._fetching: Iterator[tuple[Any, ...]] | None = None
        self._written = written or _NOTHING_WRITTEN
        self.inserted, self.updated, self.deleted, self.version, self.skipped = self._written

    def _read(self) -> Rows:
        return self._rows or Rows.empty()

    def to_polars(self) -> polars.DataFrame:
        """Every row, as a Polars frame."""
        return self._polars()

    def fetchone(self) -> tuple[Any, ...] | None:
        """The next row, or None after the last."""
        return next(iter(self.fetchmany(1)), None)

    def fetchmany(self, size: int) -> list[tuple[Any, ...]]:
        """The next ``size`` rows, or as many as are left."""
        self._fetching = self._fetching or iter(self)
        return list(itertools.islice(self._fetching, size))

    def fetchall(self) -> list[tuple[Any, ...]]:
        """Every row that fetchone() or fetchmany() has not taken. The next fetch starts over."""
        rest, self._fetching = self._fetching, None
        return list(rest or self)

    def __repr__(self) -> str:
        return _display.text(self._rows) if self._rows else repr(self._written)

    def _repr_html_(self) -> str:
        return _display.html(self._rows) if self._rows else f"<code>{self._written}</code>"


_NOTHING_WRITTEN = WriteResult(0, 0, 0, None, False)
