"""A table as a pyarrow dataset, which is how DuckDB pushes columns and filters down."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from . import _pushdown
from ._errors import UnsupportedError
from ._native import ipc_schema_metadata
from ._pushdown import Condition

if TYPE_CHECKING:
    from ._table import Table

_OPERATORS = {"equal": "=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_DEEPEST = 32


class TableDataset(ds.Dataset):  # type: ignore[misc]
    """A table at one version. pyarrow's other reading methods all go through ``scanner``."""

    def __init__(self, table: Table, filter: pc.Expression | None = None) -> None:
        self._table = table
        self._filter = filter
        self._schema = table.schema

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    @property
    def partition_expression(self) -> pc.Expression:
        return pc.scalar(True)

    def filter(self, expression: pc.Expression) -> TableDataset:
        return TableDataset(self._table, self._with(expression))

    def _with(self, filter: pc.Expression | None) -> pc.Expression | None:
        if self._filter is None or filter is None:
            return filter if self._filter is None else self._filter
        return self._filter & filter

    def scanner(
        self, columns: Any = None, filter: pc.Expression | None = None, *rest: Any, **options: Any
    ) -> ds.Scanner:
        """A scanner that can be read once."""
        filter = self._with(filter)
        tree, filtered_by = _parse(filter)
        read = None
        if isinstance(columns, list) and filtered_by is not None:
            wanted = {*columns, *filtered_by}
            if wanted <= set(self._schema.names):
                read = [name for name in self._schema.names if name in wanted]
        rows = self._table.scan(read, *_condition(tree, self._schema, 0) or ())
        options = {name: value for name, value in options.items() if name != "cache_metadata"}
        reader = pa.RecordBatchReader.from_stream(rows)
        return ds.Scanner.from_batches(reader, columns=columns, filter=filter, **options)

    def count_rows(self, filter: pc.Expression | None = None, **options: Any) -> int:
        return int(self.scanner([], filter, **options).count_rows())

    def sort_by(self, *arguments: Any, **options: Any) -> ds.Dataset:
        return ds.dataset(self.to_table()).sort_by(*arguments, **options)

    def join(self, *arguments: Any, **options: Any) -> ds.Dataset:
        return ds.dataset(self.to_table()).join(*arguments, **options)

    def join_asof(self, *arguments: Any, **options: Any) -> ds.Dataset:
        return ds.dataset(self.to_table()).join_asof(*arguments, **options)

    def replace_schema(self, schema: pa.Schema) -> ds.Dataset:
        return ds.dataset(self.to_table()).replace_schema(schema)

    def get_fragments(self, filter: pc.Expression | None = None) -> NoReturn:
        raise UnsupportedError("a table's files cannot be read one by one; use to_batches()")

    def __repr__(self) -> str:
        return f"<dataset of {self._table!r}>"


class _Call(NamedTuple):
    function: str
    operands: list[Any]
    """Calls, column names and scalars. The function's options, if any, are the last scalar."""


def _parse(filter: pc.Expression | None) -> tuple[Any, set[str] | None]:
    """An expression's tree, and the columns that it reads, from its serialized form."""
    if filter is None:
        return None, set()
    try:
        serialized = filter.__reduce__()[1][0].to_pybytes()
    except pa.ArrowException:
        return None, None
    scalars = pa.ipc.open_file(serialized).get_batch(0)
    stack, columns = [_Call("", [])], set()
    for key, value in ipc_schema_metadata(serialized) or [("unreadable", "")]:
        match key:
            case "call":
                stack.append(_Call(value, []))
            case "end":
                stack[-2].operands.append(stack[-1])
                stack.pop()
            case "field_ref":
                stack[-1].operands.append(value)
                columns.add(value)
            case "literal" | "options":
                stack[-1].operands.append(scalars.column(int(value))[0])
            case _:
                return None, None
    return stack[0].operands[0], columns


def _condition(node: Any, schema: pa.Schema, depth: int) -> Condition:
    def inner(operands: list[Any]) -> Iterator[Condition]:
        return (_condition(operand, schema, depth + 1) for operand in operands)

    match node if depth < _DEEPEST else None:
        case _Call("and" | "and_kleene", operands):
            return _pushdown.all_of(inner(operands))
        case _Call("or" | "or_kleene", operands):
            return _pushdown.any_of(inner(operands))
        case _Call("if_else", [test, then, pa.Scalar() as otherwise]) if not otherwise.is_valid:
            return _pushdown.all_of(inner([test, then]))
        case _Call("is_valid", [str(column)]) if _is_flat(column, schema):
            return _pushdown.is_null(column, False)
        case _Call("is_null", [str(column), options]) if _is_flat(column, schema):
            return None if options["nan_is_null"].as_py() else _pushdown.is_null(column, True)
        case _Call("is_in", [str(column), options]):
            values = [_value(scalar, column, schema) for scalar in options["value_set"].values]
            return _pushdown.is_in(column, values)
        case _Call(function, [str(column), pa.Scalar() as scalar]) if function in _OPERATORS:
            return _pushdown.compare(column, _OPERATORS[function], _value(scalar, column, schema))
        case _Call(function, [pa.Scalar() as scalar, str(column)]) if function in _OPERATORS:
            operator = _pushdown.MIRRORED[_OPERATORS[function]]
            return _pushdown.compare(column, operator, _value(scalar, column, schema))
    return None


def _is_flat(column: str, schema: pa.Schema) -> bool:
    return column in schema.names and not pa.types.is_nested(schema.field(column).type)


def _value(scalar: pa.Scalar, column: str, schema: pa.Schema) -> object:
    """The scalar's value, or None unless it compares with the column as it stands."""
    if not _is_flat(column, schema):
        return None
    stored, given = schema.field(column).type, scalar.type
    families = (pa.types.is_integer, pa.types.is_decimal)
    if stored != given and not any(kind(stored) and kind(given) for kind in families):
        return None
    try:
        value = scalar.as_py()
        return value if pa.scalar(value, given) == scalar else None
    except (OverflowError, ValueError):
        return None
