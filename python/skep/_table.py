"""A table, and the calls on it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _arguments
from ._arguments import App, Names, Parameters
from ._data import DataLike, as_data
from ._display import printable
from ._errors import Error, InvalidInputError
from ._merge import Clause, Merge
from ._native import Rows, Session, TableState, Writer, quote_name
from ._result import Readable, Result, WriteResult

if TYPE_CHECKING:
    import pathlib

    import polars
    import pyarrow.dataset


class Table(Readable):
    """A table by its name. Each call sees the newest commit, or its transaction's view.

    Data is anything that exports an Arrow stream, an iterable of those, a list of dicts or a dict
    of columns. Columns match by name, in any case.

    Outside a transaction, each write is one durable commit and retries conflicts by itself. With
    ``app_id`` and ``app_version`` it happens exactly once: a version at or below the stored one
    changes nothing, and the result says ``skipped``.
    """

    def __init__(
        self, session: Session, name: tuple[str, str], pinned: TableState | None = None
    ) -> None:
        self._session = session
        self._pinned = pinned
        self._name = name

    @property
    def name(self) -> str:
        """The table's name within its database."""
        return self._name[1]

    @property
    def database(self) -> str:
        """The name of its database."""
        return self._name[0]

    @property
    def primary_key(self) -> list[str]:
        """The columns of the primary key. Empty if there is none."""
        return self._state().primary_key()

    @property
    def partition_by(self) -> list[str]:
        """The partition columns."""
        return self._state().partition_by()

    @property
    def properties(self) -> dict[str, str]:
        """The table's ``TBLPROPERTIES``."""
        return self._state().properties()

    @property
    def location(self) -> pathlib.Path:
        """The directory of its files."""
        return self._state().location()

    def version(self) -> int:
        """The warehouse version that a read of this table sees."""
        return self._state().version

    @property
    def _quoted(self) -> str:
        return ".".join(map(quote_name, self._name))

    def _state(self) -> TableState:
        return self._pinned or self._session.table(*self._name, None, None)

    def _read(self) -> Rows:
        return self._session.scan(self._state(), None, None, ())

    def _frozen(self) -> Table:
        """The table as it is now, readable after its transaction has ended."""
        return Table(self._session.outside_transaction(), self._name, self._state())

    def _check_writable(self) -> None:
        if self._pinned:
            raise InvalidInputError(
                f"this is `{self.name}` as of version {self._pinned.version}, which cannot change; "
                "open the table without a version"
            )

    def _writer(self, app: App) -> Writer:
        self._check_writable()
        return self._session.writer(self._name, app)

    def _statement(self, before: str, after: str = "", app: App = None) -> Result:
        sql = f"{before} {self._quoted} {after}"
        rows, written, _ = self._session.execute(sql, (), [], app)
        return Result(rows, WriteResult(*written))

    def scan(
        self,
        columns: Names | None = None,
        where: str | None = None,
        parameters: Parameters | None = None,
    ) -> Result:
        """Some columns of the rows for which the SQL condition ``where`` is true."""
        names = None if columns is None else _arguments.names(columns)
        bound = _arguments.parameters(parameters)
        return Result(self._session.scan(self._state(), names, where, bound))

    def lookup(self, keys: DataLike) -> Result:
        """The rows with these primary keys. ``keys`` has the key's columns."""
        return Result(self._state().lookup(as_data(keys)))

    def count(self, where: str | None = None, parameters: Parameters | None = None) -> int:
        """The number of rows, or of those for which ``where`` is true."""
        cursor = self.scan([], where, parameters)._read().cursor()
        return len(cursor.read())

    @overload
    def to_polars(self, *, lazy: Literal[False] = False) -> polars.DataFrame: ...
    @overload
    def to_polars(self, *, lazy: Literal[True]) -> polars.LazyFrame: ...
    def to_polars(self, *, lazy: bool = False) -> polars.DataFrame | polars.LazyFrame:
        """The table as it is now. A lazy frame pushes its columns and filters down to the scan."""
        if not lazy:
            return self._polars()
        from ._polars import lazy_frame

        return lazy_frame(self._frozen())

    def to_arrow_dataset(self) -> pyarrow.dataset.Dataset:
        """The table as it is now. DuckDB and pyarrow push columns and filters down to the scan."""
        from ._dataset import TableDataset

        return TableDataset(self._frozen())

    def insert(
        self, data: DataLike, *, app_id: str | None = None, app_version: int | None = None
    ) -> WriteResult:
        """Adds rows. A column that is left out takes its default."""
        writer = self._writer(_arguments.app(app_id, app_version))
        return WriteResult(*writer.insert(as_data(data), None))

    def overwrite(
        self,
        data: DataLike,
        *,
        scope: Literal["table", "partitions"] = "table",
        app_id: str | None = None,
        app_version: int | None = None,
    ) -> WriteResult:
        """Replaces the whole table, or only the partitions that ``data`` has rows for."""
        _arguments.one_of("scope", scope, ["table", "partitions"])
        writer = self._writer(_arguments.app(app_id, app_version))
        return WriteResult(*writer.insert(as_data(data), scope))

    def upsert(
        self,
        data: DataLike,
        *,
        sequence_by: str | None = None,
        delete_when: str | None = None,
        ignore_columns: Names | None = None,
        schema_mode: Literal["merge"] | None = None,
        app_id: str | None = None,
        app_version: int | None = None,
    ) -> WriteResult:
        """Inserts rows, replacing those that have the same primary key.

        The last row of a key wins. A column that is left out keeps its value on update, and takes
        its default on insert.

        Args:
            sequence_by: A column whose highest value wins instead, against stored rows too.
            delete_when: An SQL condition on ``data``. A row that meets it deletes its key.
            ignore_columns: Columns of ``data`` that are not to be stored.
            schema_mode: ``"merge"`` adds and widens columns in the same commit. Otherwise a column
                that the table lacks is refused.
        """
        _arguments.one_of("schema_mode", schema_mode, [None, "merge"])
        writer = self._writer(_arguments.app(app_id, app_version))
        ignored, merge = _arguments.names(ignore_columns), schema_mode == "merge"
        return WriteResult(*writer.upsert(as_data(data), sequence_by, delete_when, ignored, merge))

    def update(
        self,
        values: Mapping[str, Any],
        where: str | None = None,
        parameters: Parameters | None = None,
        *,
        app_id: str | None = None,
        app_version: int | None = None,
    ) -> WriteResult:
        """Sets columns to SQL expressions, in the rows for which ``where`` is true.

        Pass text and dates as parameters: ``update({"name": "?"}, "id = ?", ["O'Hara", 7])``.
        """
        writer = self._writer(_arguments.app(app_id, app_version))
        assigned, bound = _arguments.assignments(values), _arguments.parameters(parameters)
        return WriteResult(*writer.update(assigned, where, bound))

    def delete(
        self,
        where: str | None = None,
        parameters: Parameters | None = None,
        *,
        app_id: str | None = None,
        app_version: int | None = None,
    ) -> WriteResult:
        """Deletes the rows for which ``where`` is true, or every row."""
        writer = self._writer(_arguments.app(app_id, app_version))
        return WriteResult(*writer.delete(where, _arguments.parameters(parameters)))

    def merge(
        self,
        data: DataLike,
        on: Names | None = None,
        *,
        condition: str | None = None,
        parameters: Parameters | None = None,
        target_alias: str = "target",
        source_alias: str = "source",
        app_id: str | None = None,
        app_version: int | None = None,
    ) -> Merge:
        """Starts a merge of ``data`` into the table. Add clauses, then call ``execute()``.

        Rows match when the columns ``on`` are equal, or when the SQL ``condition`` is true. With
        neither, they match by primary key.
        """
        if on is not None and condition is not None:
            raise InvalidInputError("give `on` or `condition`, not both")
        match = condition or (self.primary_key if on is None else _arguments.names(on))
        if not match:
            raise InvalidInputError("say how rows match: give `on` or `condition`")
        source, bound = as_data(data), _arguments.parameters(parameters)
        app, aliases = _arguments.app(app_id, app_version), (target_alias, source_alias)

        def run(clauses: list[Clause], later_app: App) -> WriteResult:
            writer = self._writer(later_app or app)
            return WriteResult(*writer.merge(source, match, aliases, clauses, bound))

        return Merge(run)

    def history(self) -> Result:
        """The commits that changed the table, newest first, with a ``version`` column."""
        return self._statement("DESCRIBE HISTORY")

    def changes(self, since: int, until: int | None = None) -> Result:
        """The rows that changed after version ``since``, up to and including ``until``.

        Two more columns say how and when: ``_change_type`` (``insert``, ``delete``,
        ``update_preimage`` or ``update_postimage``) and ``_commit_version``.
        """
        first = _arguments.whole_number("since", since)
        last = self.version() if until is None else _arguments.whole_number("until", until)
        sql = "SELECT * FROM table_changes(?, ?, ?)"
        return Result(self._session.execute(sql, [self._quoted, first, last], [], None)[0])

    def restore(
        self, version: int, *, app_id: str | None = None, app_version: int | None = None
    ) -> WriteResult:
        """Brings back the rows of an earlier version, as a new commit."""
        self._check_writable()
        target = f"TO VERSION AS OF {_arguments.whole_number('version', version)}"
        return self._statement(
            "RESTORE TABLE", target, _arguments.app(app_id, app_version)
        )._written

    def compact(self, kind: Literal["minor", "major", "rebalance"] = "major") -> None:
        """Compacts the table now, and waits. Tables also compact by themselves."""
        _arguments.one_of("kind", kind, ["minor", "major", "rebalance"])
        self._statement("ALTER TABLE", f"COMPACT '{kind}' AND WAIT")

    def vacuum(self, retain_hours: int | None = None, *, dry_run: bool = False) -> Result:
        """Erases for good the history that is older than ``retain_hours``.

        The default is the table's ``skep.history.retention``.
        """
        options = "DRY RUN" if dry_run else ""
        if retain_hours is not None:
            hours = _arguments.whole_number("retain_hours", retain_hours)
            options = f"RETAIN {hours} HOURS {options}"
        return self._statement("VACUUM", options)

    def __repr__(self) -> str:
        name = self._quoted.removeprefix(quote_name("default") + ".")
        try:
            columns = ", ".join(f"{quote_name(n)} {kind}" for n, kind in self._read().columns())
            key = ", ".join(map(quote_name, self.primary_key))
        except Error as error:
            return f"<skep.Table {printable(name)}: {printable(str(error))}>"
        key = f", primary key ({key})" if key else ""
        version = f" at version {self._pinned.version}" if self._pinned else ""
        return printable(f"<skep.Table {name}{version} ({columns}{key})>")
