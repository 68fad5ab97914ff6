"""Checks of the arguments that several calls share."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from ._errors import InvalidInputError

Names: TypeAlias = str | Iterable[str]
"""One column's name, or several."""

Parameters: TypeAlias = Sequence[Any] | Mapping[str, Any]
"""Values for ``?`` in order, or for ``:name`` by name."""

App: TypeAlias = tuple[str, int] | None


def names(given: Names | None) -> list[str]:
    if given is None:
        return []
    return [given] if isinstance(given, str) else list(given)


def parameters(given: Parameters | None) -> Sequence[Any] | dict[str, Any]:
    if given is None:
        return ()
    if isinstance(given, Mapping):
        return dict(given)
    if isinstance(given, str | bytes | set) or not isinstance(given, Iterable):
        raise InvalidInputError(f"parameters are a list or a dict; write [{given!r}]")
    return given


def app(app_id: str | None, app_version: int | None) -> App:
    if app_id is None and app_version is None:
        return None
    if app_id is None or app_version is None:
        raise InvalidInputError("app_id and app_version go together; give both")
    return app_id, whole_number("app_version", app_version, least=-(2**63))


def whole_number(name: str, given: Any, least: int = 0) -> int:
    if hasattr(given, "__index__") and not isinstance(given, bool):
        number = operator.index(given)
        if least <= number < 2**63:
            return number
    raise InvalidInputError(f"{name} must be a whole number from {least} up, not {given!r}")


def one_of(name: str, given: object, choices: Sequence[str | None]) -> None:
    if given not in choices:
        allowed = " or ".join(map(repr, choices))
        raise InvalidInputError(f"{name} must be {allowed}, not {given!r}")


def assignments(given: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Columns and their SQL expressions. A plain number, bool or None stands for itself."""
    return [(column, _expression(column, value)) for column, value in given.items()]


def _expression(column: str, value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return "NULL"
    if type(value) in (bool, int):
        return str(value)
    if type(value) is float:
        return f"CAST('{value!r}' AS DOUBLE)"
    raise InvalidInputError(
        f"column `{column}`: a new value is SQL text; write '?' and pass {value!r} as a parameter"
    )
