"""Conditions that another library's filter implies, as SQL with parameters.

Invariant: a condition selects at least the rows that the filter does. The library then applies
its own filter to them, so its rules for NULL, NaN and casts decide the answer. None means that
nothing is known.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from ._native import quote_name

Condition: TypeAlias = tuple[str, list[Any]] | None

MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_MOST_VALUES = 10_000


def compare(column: str, operator: str, value: object) -> Condition:
    return (f"{quote_name(column)} {operator} ?", [value]) if _plain(value) else None


def is_in(column: str, values: Sequence[object]) -> Condition:
    if not 0 < len(values) <= _MOST_VALUES or not all(map(_plain, values)):
        return None
    return f"{quote_name(column)} IN ({', '.join('?' * len(values))})", list(values)


def is_null(column: str, null: bool) -> Condition:
    return f"{quote_name(column)} IS {'NULL' if null else 'NOT NULL'}", []


def all_of(terms: Iterable[Condition]) -> Condition:
    return _join("AND", [term for term in terms if term])


def any_of(terms: Iterable[Condition]) -> Condition:
    given = list(terms)
    known = [term for term in given if term]
    return _join("OR", known) if len(known) == len(given) else None


def _join(word: str, terms: list[tuple[str, list[Any]]]) -> Condition:
    if len(terms) < 2:
        return terms[0] if terms else None
    sql = f" {word} ".join(text for text, _ in terms)
    return f"({sql})", [value for _, values in terms for value in values]


def _plain(value: object) -> bool:
    """Whether every library compares with this value as Skep does."""
    if isinstance(value, float):
        # Some order -0.0 before 0.0, and they all differ on NaN.
        return value == value and value != 0
    if isinstance(value, str):
        # A CHAR column ignores trailing spaces.
        return not value.endswith(" ")
    return value is not None and not isinstance(value, list | dict)
