"""A table as a Polars lazy frame."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import polars as pl
from polars.io.plugins import register_io_source

from . import _pushdown
from ._pushdown import Condition

if TYPE_CHECKING:
    from ._table import Table

_OPERATORS = {"Eq": "=", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}
_JOINS = {"And": "and", "LogicalAnd": "and", "Or": "or", "LogicalOr": "or"}
_DEEPEST = 32


def lazy_frame(table: Table) -> pl.LazyFrame:
    schema = pl.DataFrame(table._read().cursor().read(0)).schema

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        # The limit counts rows before the filter, so no row may be skipped under one.
        implied = implied_condition(predicate, schema) if limit is None else None
        filtered_by = [] if predicate is None else predicate.meta.root_names()
        read = None if columns is None else list(dict.fromkeys(columns + filtered_by))
        cursor = table.scan(read, *implied or ())._read().cursor()
        while limit != 0 and (chunk := cursor.read(1)):
            frame = pl.DataFrame(chunk)
            if limit is not None:
                frame = frame.head(limit)
                limit -= frame.height
            if predicate is not None:
                frame = frame.filter(predicate)
            yield frame if columns is None else frame.drop(set(frame.columns) - set(columns))

    return register_io_source(source, schema=schema, explain_name="skep", explain_detail=table.name)


def implied_condition(predicate: pl.Expr | None, schema: pl.Schema) -> Condition:
    """Reads what it can of the expression's serialized form, which Polars is free to change."""
    if predicate is None:
        return None
    try:
        tree = json.loads(predicate.meta.serialize(format="json"))
    except (pl.exceptions.PolarsError, RecursionError):
        return None
    return _condition(tree, schema, 0)


def _condition(node: Any, schema: pl.Schema, depth: int) -> Condition:
    match node:
        case {"BinaryExpr": {"left": left, "op": operator, "right": right}} if depth < _DEEPEST:
            if operator in _JOINS:
                join = _pushdown.all_of if _JOINS[operator] == "and" else _pushdown.any_of
                return join(_condition(side, schema, depth + 1) for side in (left, right))
            if sql := _OPERATORS.get(operator):
                mirrored = _pushdown.MIRRORED[sql]
                return _compare(left, sql, right, schema) or _compare(right, mirrored, left, schema)
        case {"Function": {"input": [operand, *rest], "function": {"Boolean": function}}}:
            return _function(function, operand, rest, schema)
        case {"Column": str(column)} if schema[column] == pl.Boolean:
            return _pushdown.compare(column, "=", True)
    return None


def _function(function: Any, operand: Any, rest: list[Any], schema: pl.Schema) -> Condition:
    column = _column(operand, schema)
    match function, rest:
        case "IsNull" | "IsNotNull", [] if column:
            return _pushdown.is_null(column, function == "IsNull")
        case {"IsBetween": _}, [low, high]:
            ends = _compare(operand, ">=", low, schema), _compare(operand, "<=", high, schema)
            return _pushdown.all_of(ends)
        case {"IsIn": _}, [values] if column:
            return _pushdown.is_in(column, _values(values, schema[column]))
    return None


def _compare(operand: Any, operator: str, literal: Any, schema: pl.Schema) -> Condition:
    column = _column(operand, schema)
    values = _values(literal, schema[column]) if column else []
    return _pushdown.compare(column, operator, values[0]) if column and len(values) == 1 else None


def _column(node: Any, schema: pl.Schema) -> str | None:
    match node:
        case {"Column": str(name)} if not schema[name].is_nested():
            return name
        case {"Cast": {"expr": {"Column": str(name)}, "dtype": {"Literal": {"Decimal": [38, s]}}}}:
            dtype = schema[name]
            return name if isinstance(dtype, pl.Decimal) and dtype.scale == s else None
    return None


def _values(node: Any, dtype: pl.DataType) -> list[Any]:
    """The values of a literal, if it has the column's type and Python holds them exactly."""
    if not isinstance(node, dict) or "Literal" not in node:
        return []
    try:
        literal = pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")
    except pl.exceptions.ComputeError:
        # JSON has no NaN and no infinity.
        return []
    series = pl.select(literal).to_series()
    if series.dtype == pl.List:
        series = series.explode()
    if series.dtype != dtype and not (series.dtype.is_decimal() and dtype.is_decimal()):
        return []
    try:
        values = series.to_list()
    except (OverflowError, ValueError, pl.exceptions.PanicException):
        return []
    return values if pl.Series(values, dtype=series.dtype).equals(series) else []
