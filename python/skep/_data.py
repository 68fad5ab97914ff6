"""Sorts what callers hand over by how it can be read. No library is imported to find out."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias

from ._errors import InvalidInputError
from ._native import Data
from ._result import Readable
from ._runtime import require


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class LazyFrame(Protocol):
    def collect_schema(self) -> object: ...


class Dataset(Protocol):
    def scanner(self) -> object: ...


DataLike: TypeAlias = (
    ArrowStream
    | LazyFrame
    | Dataset
    | Iterable[ArrowStream]
    | Iterable[Mapping[str, Any]]
    | Mapping[str, Iterable[Any]]
)
"""Anything that exports an Arrow stream, an iterable of those, dicts, or a dict of columns."""


def as_data(given: Any) -> Data:
    if _is(given, "pyarrow", "Table", "RecordBatch"):
        return Data.held(given)
    if _is(given, "polars", "DataFrame") or _is(given, "pandas", "DataFrame"):
        return Data.held(_exporter(given))
    if isinstance(given, Readable):
        return Data.query(given._read())
    if _is(given, "polars", "LazyFrame"):
        return Data.stream(lambda: _pieces(given.clear().collect(), given.collect_batches()), True)
    if _is(given, "pyarrow.dataset", "Dataset"):
        return Data.stream(lambda: given.scanner().to_reader(), True)
    if _is(given, "pyarrow.dataset", "Scanner"):
        given = given.to_reader()
    if _is(given, "pyarrow", "RecordBatchReader"):
        # Read from Python, the reader raises its source's own exception.
        return Data.stream(lambda: _pieces(given.schema.empty_table(), given), False)
    if hasattr(given, "__arrow_c_stream__"):
        return Data.stream(lambda: _Exporter(given), False)
    if isinstance(given, Mapping):
        return _columns(given)
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        return _items(given)
    raise _not_data(given)


def _is(value: object, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in classes)


def _not_data(given: object) -> InvalidInputError:
    return InvalidInputError(
        f"a {type(given).__name__} is not table data; pass a pyarrow, Polars, pandas or DuckDB "
        "table, or a list of dicts"
    )


class _Exporter:
    """Shows only an object's Arrow stream, as it may be an iterator too."""

    def __init__(self, exporter: ArrowStream) -> None:
        self.__arrow_c_stream__ = exporter.__arrow_c_stream__


def _items(given: Iterable[Any]) -> Data:
    rest = iter(given)
    head = list(itertools.islice(rest, 1))
    if not head or isinstance(head[0], Mapping):
        rows = itertools.chain(head, rest)
        return Data.records([dict(row) if isinstance(row, Mapping) else row for row in rows])
    if isinstance(given, list | tuple):
        return Data.stream(lambda: map(_exporter, given), True)
    return Data.stream(lambda: _pieces(head.pop(), rest), False)


def _pieces(first: object, rest: Iterable[object]) -> Iterator[object]:
    return map(_exporter, itertools.chain([first], rest))


def _columns(given: Mapping[str, Any]) -> Data:
    columns: list[tuple[str, list[Any]]] = []
    for name, values in given.items():
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise InvalidInputError(
                f"column `{name}` is not a list of values; to write one row, put its dict in a list"
            )
        columns.append((name, list(values)))
        if len(columns[-1][1]) != len(columns[0][1]):
            raise InvalidInputError(f"columns `{columns[0][0]}` and `{name}` differ in length")
    return Data.columns(columns) if columns else Data.records([])


def _exporter(piece: Any) -> Any:
    if _is(piece, "pandas", "DataFrame"):
        return _from_pandas(piece)
    if _is(piece, "polars", "DataFrame"):
        return _from_polars(piece)
    if not hasattr(piece, "__arrow_c_stream__"):
        raise _not_data(piece)
    return piece


def _from_pandas(frame: Any) -> Any:
    """Named index levels become columns. An unnamed index only numbers the rows."""
    pa, pandas = require("pyarrow"), sys.modules["pandas"]
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    arrays = []
    for name, column in frame.items():
        if isinstance(column.dtype, pandas.PeriodDtype):
            raise InvalidInputError(f"column `{name}`: a period cannot be stored; use to_timestamp")
        try:
            arrays.append(pa.array(column, from_pandas=True))
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise InvalidInputError(f"column `{name}`: {error}") from error
    return pa.table(arrays, names=[str(name) for name in frame.columns])


def _from_polars(frame: Any) -> Any:
    polars = sys.modules["polars"]
    for name, dtype in frame.schema.items():
        if dtype == polars.Object:
            raise InvalidInputError(f"column `{name}`: Python objects cannot be stored; cast them")
        if (portable := _portable(dtype, polars)) != dtype:
            try:
                frame = frame.with_columns(frame[name].cast(portable))
            except polars.exceptions.PolarsError as error:
                raise InvalidInputError(f"column `{name}`: {error}") from error
    return frame


def _portable(dtype: Any, polars: Any) -> Any:
    """Polars exports its 128-bit integers and its Null type in ways that Arrow does not know."""
    if isinstance(dtype, polars.Int128 | polars.UInt128):
        return polars.Decimal(38, 0)
    if isinstance(dtype, polars.Null):
        return polars.String()
    if isinstance(dtype, polars.List):
        return polars.List(_portable(dtype.inner, polars))
    if isinstance(dtype, polars.Array):
        return polars.Array(_portable(dtype.inner, polars), dtype.size)
    if isinstance(dtype, polars.Struct):
        return polars.Struct({field.name: _portable(field.dtype, polars) for field in dtype.fields})
    return dtype
