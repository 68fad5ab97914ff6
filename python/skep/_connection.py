"""Connections and transactions."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from . import _arguments
from ._arguments import Names, Parameters
from ._data import DataLike, as_data
from ._errors import InputWarning, InvalidInputError, UnsupportedError
from ._native import Session, quote_name
from ._result import Result, WriteResult
from ._runtime import close_at_exit
from ._table import Table

if TYPE_CHECKING:
    import datetime
    from types import TracebackType

    import pyarrow

_IN_MEMORY = ":memory:"


def connect(
    path: str | os.PathLike[str] | None = None,
    *,
    read_only: bool = False,
    memory_limit: int | str | None = None,
    threads: int | None = None,
    catalog: str | None = None,
    storage_options: Mapping[str, str] | None = None,
    progress: bool | None = None,
) -> Connection:
    """Opens a warehouse, and makes it if it is not there. Many processes may do so at once.

    Args:
        path: Its directory. The default is ``SKEP_WAREHOUSE``, else ``./warehouse``.
            ``":memory:"`` is a warehouse that ends with the connection.
        read_only: Refuse every write.
        memory_limit: Bytes, or a size such as ``"512MB"``. Larger work spills to disk.
        threads: How many threads may work at once. The default is one for each core.
        catalog: The URL of a shared catalog.
        storage_options: Settings of an object store.
        progress: Whether long writes show their progress. The default is to do so on a terminal.
    """
    if path is None:
        path = os.environ.get("SKEP_WAREHOUSE") or "warehouse"
    path = os.path.expanduser(os.fspath(path))
    if catalog or storage_options or "://" in path:
        raise UnsupportedError(
            "shared catalogs and object stores are not supported; use a local directory"
        )
    if not path:
        raise InvalidInputError("the path is empty; name the warehouse's directory")
    if path != _IN_MEMORY:
        path = os.path.join(os.getcwd(), path)
    if progress is None:
        progress = os.isatty(2)
    session = Session(
        None if path == _IN_MEMORY else path,
        read_only,
        None if memory_limit is None else str(memory_limit),
        None if threads is None else _arguments.whole_number("threads", threads, least=1),
        progress,
    )
    close_at_exit(session)
    return Connection(session, path)


class _Calls:
    """What a connection and a transaction can both do."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def _executed(self) -> None:
        """Called after each ``sql`` that succeeds."""

    def sql(
        self,
        query: str,
        parameters: Parameters | None = None,
        *,
        tables: Mapping[str, DataLike] | None = None,
        app_id: str | None = None,
        app_version: int | None = None,
    ) -> Result:
        """Runs a statement. A write runs now; a query takes its snapshot now and runs when read.

        Args:
            query: HiveQL. Several statements run in turn, and the last one's result is returned.
            parameters: A list for ``?``, or a dict for ``:name``. They are bound, never pasted in.
            tables: Data that this statement can use under these names.
        """
        sources = [(name, as_data(data)) for name, data in tables.items()] if tables else []
        bound, app = _arguments.parameters(parameters), _arguments.app(app_id, app_version)
        rows, written, notes = self._session.execute(query, bound, sources, app)
        self._executed()
        for note in notes:
            warnings.warn(note, InputWarning, stacklevel=2)
        return Result(rows, WriteResult(*written))

    def table(
        self,
        name: str,
        version: int | None = None,
        *,
        timestamp: datetime.datetime | None = None,
        database: str | None = None,
    ) -> Table:
        """The table called ``name``, which is taken as it is: a dot does not name a database.

        With ``version`` or ``timestamp`` (UTC unless it has a zone), the table as it was then.
        """
        micros = None
        if timestamp is not None:
            from ._values import describe

            kind, nanos = describe(timestamp)
            if version is not None or not isinstance(nanos, int) or kind not in _MOMENTS:
                raise InvalidInputError("give either a version, or a datetime as the timestamp")
            micros = nanos // 1000
        if version is not None:
            version = _arguments.whole_number("version", version)
        state = self._session.table(database, name, version, micros)
        newest = version is None and micros is None
        return Table(self._session, state.name(), None if newest else state)

    def create_table(
        self,
        name: str,
        data: DataLike | pyarrow.Schema | Mapping[str, str] | None = None,
        *,
        schema: pyarrow.Schema | Mapping[str, str] | None = None,
        primary_key: Names | None = None,
        partition_by: Names | None = None,
        bucket_by: Names | None = None,
        buckets: int | None = None,
        properties: Mapping[str, str] | None = None,
        comment: str | None = None,
        database: str | None = None,
        if_exists: Literal["error", "ignore", "replace"] = "error",
        app_id: str | None = None,
        app_version: int | None = None,
    ) -> Table:
        """Makes a transactional table and fills it, in one commit.

        Args:
            data: The first rows, whose types the columns take; or only a schema.
            schema: An Arrow schema, or names and SQL types such as ``{"id": "bigint"}``.
            primary_key: Columns that are unique together and never NULL. Upserts go by them.
            partition_by: Columns whose values name the directories.
            bucket_by: Columns whose hash spreads the rows over ``buckets`` files.
            if_exists: Whether a table of this name is an error, is kept as it is, or is replaced.
        """
        _arguments.one_of("if_exists", if_exists, ["error", "ignore", "replace"])
        if schema is None and _is_schema(data):
            data, schema = None, data
        if not (_is_schema(schema) if schema is not None else data is not None):
            raise InvalidInputError(
                "give data, or a schema: an Arrow one, or a dict such as {'id': 'bigint'}"
            )
        if (bucket_by is None) != (buckets is None):
            raise InvalidInputError("bucket_by and buckets go together; give both")
        bucketing = None
        if buckets is not None:
            bucketing = _arguments.names(bucket_by), _arguments.whole_number("buckets", buckets)
        spelled = isinstance(schema, Mapping) and not hasattr(schema, "__arrow_c_schema__")
        layout = {
            "schema": list(dict(schema or {}).items()) if spelled else schema,
            "primary_key": _arguments.names(primary_key),
            "partition_by": _arguments.names(partition_by),
            "bucketing": bucketing,
            "properties": dict(properties or {}),
            "comment": comment,
        }
        full_name = database or self._session.database(), name
        writer = self._session.writer(full_name, _arguments.app(app_id, app_version))
        writer.create(None if data is None else as_data(data), layout, if_exists)
        return Table(self._session, full_name)

    def drop_table(
        self, name: str, *, database: str | None = None, missing_ok: bool = False
    ) -> None:
        """Drops a table."""
        quoted = ".".join(quote_name(part) for part in (database, name) if part is not None)
        self.sql(f"DROP TABLE {'IF EXISTS ' * missing_ok}{quoted}")

    def tables(self, database: str | None = None) -> list[str]:
        """The names of the tables and views of a database, by default the current one."""
        return self._session.tables(database)

    def databases(self) -> list[str]:
        """The names of the databases."""
        return self._session.databases()

    def version(self) -> int:
        """The version that a read sees. Every commit to the warehouse adds one."""
        return self._session.version()

    def app_version(self, app_id: str) -> int | None:
        """The highest ``app_version`` that was committed under ``app_id``, if any."""
        return self._session.app_version(app_id)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a connection cannot be pickled; pass its path, and connect in the worker")


_MOMENTS = ("timestamp", "instant")


def _is_schema(given: Any) -> bool:
    if hasattr(given, "__arrow_c_schema__"):
        return not hasattr(given, "__arrow_c_stream__")
    return isinstance(given, Mapping) and all(isinstance(kind, str) for kind in given.values())


class Connection(_Calls):
    """An open warehouse, made by :func:`connect`. Threads can share it.

    A forked child must connect anew: the connection that it inherits raises.
    """

    def __init__(self, session: Session, path: str) -> None:
        super().__init__(session)
        self.path = path
        """The warehouse's directory."""

    def transaction(
        self,
        isolation: Literal["snapshot", "serializable"] = "snapshot",
        *,
        app_id: str | None = None,
        app_version: int | None = None,
    ) -> Transaction:
        """Begins a transaction over any number of tables, at a snapshot that is taken now."""
        _arguments.one_of("isolation", isolation, ["snapshot", "serializable"])
        app = _arguments.app(app_id, app_version)
        return Transaction(*self._session.begin(isolation == "serializable", app))

    def maintain(self) -> None:
        """Runs all pending compaction and cleaning now. They also run by themselves."""
        self._session.maintain()

    def close(self) -> None:
        """Rolls back open transactions, and closes the warehouse. Commits are already durable."""
        self._session.close()

    @property
    def closed(self) -> bool:
        """Whether it was closed, or belongs to the parent process."""
        return not self._session.is_open()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<skep.Connection {self.path!r}{', closed' * self.closed}>"


class Transaction(_Calls):
    """Reads one snapshot and its own writes, and saves all of those writes or none.

    As a context manager it commits at the end, and rolls back on an exception. A call that fails
    leaves no part of itself behind, and the transaction can go on.
    """

    def __init__(self, session: Session, skipped: bool) -> None:
        super().__init__(session)
        self._ended = False
        self.skipped = skipped
        """True if ``app_version`` was already stored, so that no write has any effect."""
        self.committed_version: int | None = None
        """The warehouse's version after the commit."""

    def _executed(self) -> None:
        # The statement may have been COMMIT or ROLLBACK.
        self._ended = not self._session.is_open()

    def commit(self) -> int:
        """Makes the writes durable and visible, and gives the new version.

        Raises:
            ConflictError: Another commit got there first. Run the whole transaction again.
        """
        self._ended = True
        self.committed_version, self.skipped = self._session.commit()
        return self.committed_version

    def rollback(self) -> None:
        """Discards the writes. Once the transaction has ended, this does nothing."""
        self._ended = True
        if self._session.is_open():
            self._session.rollback()

    def __enter__(self) -> Transaction:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is not None:
            self.rollback()
        elif not self._ended:
            self.commit()

    def __repr__(self) -> str:
        return f"<skep.Transaction, {'open' if self._session.is_open() else 'ended'}>"
