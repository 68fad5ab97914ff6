"""MERGE, a clause at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from . import _arguments
from ._errors import InvalidInputError
from ._result import WriteResult

Clause: TypeAlias = tuple[str, str | None, str, list[tuple[str, str]] | None]


class Merge:
    """A merge that is being put together. Nothing happens until :meth:`execute`.

    For each row, the first clause whose condition holds is applied. Conditions and new values are
    SQL, in which the two sides are called ``target`` and ``source``.
    """

    def __init__(self, run: Callable[..., WriteResult]) -> None:
        self._run = run
        self._clauses: list[Clause] = []

    def _add(
        self, when: str, condition: str | None, action: str, values: Mapping[str, Any] | None = None
    ) -> Merge:
        assigned = None if values is None else _arguments.assignments(values)
        self._clauses.append((when, condition, action, assigned))
        return self

    def when_matched_update_all(self, condition: str | None = None) -> Merge:
        """Sets every column from the source column of the same name."""
        return self._add("matched", condition, "update")

    def when_matched_update(self, values: Mapping[str, Any], condition: str | None = None) -> Merge:
        """Sets columns to SQL expressions."""
        return self._add("matched", condition, "update", values)

    def when_matched_delete(self, condition: str | None = None) -> Merge:
        """Deletes the target row."""
        return self._add("matched", condition, "delete")

    def when_not_matched_insert_all(self, condition: str | None = None) -> Merge:
        """Inserts the source row, matching columns by name."""
        return self._add("not matched", condition, "insert")

    def when_not_matched_insert(
        self, values: Mapping[str, Any], condition: str | None = None
    ) -> Merge:
        """Inserts a row of SQL expressions. Other columns take their defaults."""
        return self._add("not matched", condition, "insert", values)

    def when_not_matched_by_source_update(
        self, values: Mapping[str, Any], condition: str | None = None
    ) -> Merge:
        """Sets columns of the target rows that no source row matches."""
        return self._add("not matched by source", condition, "update", values)

    def when_not_matched_by_source_delete(self, condition: str | None = None) -> Merge:
        """Deletes the target rows that no source row matches."""
        return self._add("not matched by source", condition, "delete")

    def execute(self, *, app_id: str | None = None, app_version: int | None = None) -> WriteResult:
        """Runs the merge. ``app_id`` and ``app_version`` may be given here or to ``merge``."""
        if not self._clauses:
            raise InvalidInputError("a merge needs a clause, such as when_matched_update_all()")
        return self._run(self._clauses, _arguments.app(app_id, app_version))

    def __repr__(self) -> str:
        clauses = "".join(f", when {when} {action}" for when, _, action, _ in self._clauses)
        return f"<skep.Merge, to be run by execute(){clauses}>"
