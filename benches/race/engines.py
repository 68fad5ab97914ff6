"""Each engine's own way to do each job, with its default settings. Arrow goes in and comes out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import pyarrow as pa
from plan import Course


def match(key: list[str]) -> str:
    return " AND ".join(f"target.{name} = source.{name}" for name in key)


def select(columns: list[str] | None, where: str | None) -> str:
    return f"SELECT {', '.join(columns or '*')} FROM t" + (f" WHERE {where}" if where else "")


class Engine:
    """One table in a directory. Making the object imports the library and connects."""

    distribution: str
    course: Course

    def create(self, rows: pa.Table) -> None:
        raise NotImplementedError

    def open(self) -> None:
        """Gets hold of the table that ``create`` left."""

    def append(self, rows: pa.Table) -> None:
        raise NotImplementedError

    def read(self, columns: list[str] | None = None, where: str | None = None) -> pa.Table:
        raise NotImplementedError

    def merge(self, rows: pa.Table) -> None:
        raise NotImplementedError

    def delete(self) -> None:
        raise NotImplementedError

    def compact(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Lets go of the directory."""

    def version(self) -> str:
        return version(self.distribution)


class Skep(Engine):
    distribution = "skepdb"

    def __init__(self, directory: Path, course: Course, keyed: bool = False) -> None:
        import skep

        self.course = course
        self.db = skep.connect(directory)
        self.keyed = keyed

    def create(self, rows: pa.Table) -> None:
        self.table = self.db.create_table(
            "t", rows, primary_key=self.course.key if self.keyed else None
        )

    def open(self) -> None:
        self.table = self.db.table("t")

    def append(self, rows: pa.Table) -> None:
        self.table.insert(rows)

    def read(self, columns: list[str] | None = None, where: str | None = None) -> pa.Table:
        return self.table.scan(columns, where).to_arrow()

    def merge(self, rows: pa.Table) -> None:
        if self.keyed:
            self.table.upsert(rows)
        else:
            merge = self.table.merge(rows, on=self.course.key)
            merge.when_matched_update_all().when_not_matched_insert_all().execute()

    def delete(self) -> None:
        self.table.delete(self.course.delete)

    def compact(self) -> None:
        self.table.compact("major")

    def close(self) -> None:
        self.db.close()


class Delta(Engine):
    distribution = "deltalake"

    def __init__(self, directory: Path, course: Course) -> None:
        import deltalake

        self.course = course
        self.library, self.path = deltalake, str(directory)

    def create(self, rows: pa.Table) -> None:
        self.library.write_deltalake(self.path, rows)
        self.open()

    def open(self) -> None:
        self.table = self.library.DeltaTable(self.path)

    def append(self, rows: pa.Table) -> None:
        self.library.write_deltalake(self.table, rows, mode="append")

    def read(self, columns: list[str] | None = None, where: str | None = None) -> pa.Table:
        # Of its two readers, each job gets the faster.
        if where is None:
            return self.table.to_pyarrow_table(columns=columns)
        queries = self.library.QueryBuilder().register("t", self.table)
        return pa.table(queries.execute(select(columns, where)))

    def merge(self, rows: pa.Table) -> None:
        merge = self.table.merge(
            rows, match(self.course.key), source_alias="source", target_alias="target"
        )
        merge.when_matched_update_all().when_not_matched_insert_all().execute()

    def delete(self) -> None:
        self.table.delete(self.course.delete)


class Lance(Engine):
    distribution = "pylance"

    def __init__(self, directory: Path, course: Course) -> None:
        import lance

        self.course = course
        self.library, self.path = lance, str(directory / "t")

    def create(self, rows: pa.Table) -> None:
        self.table = self.library.write_dataset(rows, self.path)

    def open(self) -> None:
        self.table = self.library.dataset(self.path)

    def append(self, rows: pa.Table) -> None:
        self.table.insert(rows)

    def read(self, columns: list[str] | None = None, where: str | None = None) -> pa.Table:
        return self.table.to_table(columns=columns, filter=where)

    def merge(self, rows: pa.Table) -> None:
        merge = self.table.merge_insert(self.course.key)
        merge.when_matched_update_all().when_not_matched_insert_all().execute(rows)

    def delete(self) -> None:
        self.table.delete(self.course.delete)

    def compact(self) -> None:
        self.table.optimize.compact_files(materialize_deletions_threshold=0.0)


class Iceberg(Engine):
    distribution = "pyiceberg"

    def __init__(self, directory: Path, course: Course) -> None:
        from pyiceberg.catalog.sql import SqlCatalog

        self.course = course
        self.catalog = SqlCatalog(
            "race", uri=f"sqlite:///{directory}/catalog.db", warehouse=directory.as_uri()
        )
        self.catalog.create_namespace_if_not_exists("race")

    def create(self, rows: pa.Table) -> None:
        self.table = self.catalog.create_table("race.t", rows.schema)
        self.append(rows)

    def open(self) -> None:
        self.table = self.catalog.load_table("race.t")

    def append(self, rows: pa.Table) -> None:
        self.table.append(rows)

    def read(self, columns: list[str] | None = None, where: str | None = None) -> pa.Table:
        where = (where or "true").replace("DATE ", "")
        return self.table.scan(where, tuple(columns or "*")).to_arrow()

    def close(self) -> None:
        self.catalog.close()


class DuckDB(Engine):
    distribution = "duckdb"

    def __init__(self, directory: Path, course: Course, keyed: bool = False) -> None:
        import duckdb

        self.course = course
        self.db = duckdb.connect(directory / "race.duckdb")
        self.keyed = keyed

    def run(self, sql: str, incoming: pa.Table) -> None:
        # DuckDB finds `incoming` among this function's variables.
        self.db.execute(sql)

    def create(self, rows: pa.Table) -> None:
        if not self.keyed:
            self.run("CREATE TABLE t AS FROM incoming", rows)
            return
        shape = self.db.from_arrow(rows)
        columns = [f"{name} {kind}" for name, kind in zip(shape.columns, shape.types, strict=True)]
        key = ", ".join(self.course.key)
        self.db.execute(f"CREATE TABLE t ({', '.join(columns)}, PRIMARY KEY ({key}))")
        self.append(rows)

    def append(self, rows: pa.Table) -> None:
        self.run("INSERT INTO t FROM incoming", rows)

    def read(self, columns: list[str] | None = None, where: str | None = None) -> pa.Table:
        return self.db.sql(select(columns, where)).to_arrow_table()

    def merge(self, rows: pa.Table) -> None:
        merge = (
            f"MERGE INTO t AS target USING incoming AS source ON {match(self.course.key)} "
            "WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT"
        )
        self.run("INSERT OR REPLACE INTO t FROM incoming" if self.keyed else merge, rows)

    def delete(self) -> None:
        self.db.execute(f"DELETE FROM t WHERE {self.course.delete}")

    def close(self) -> None:
        self.db.close()


class DuckLake(DuckDB):
    distribution = "duckdb-extension-ducklake"

    def __init__(self, directory: Path, course: Course) -> None:
        import duckdb

        self.course = course
        package = Path(str(files("duckdb_extension_ducklake")))
        self.db, self.keyed = duckdb.connect(), False
        self.db.load_extension(str(next(package.rglob("ducklake.duckdb_extension"))))
        catalog = str(directory / "catalog.ducklake").replace("'", "''")
        self.db.execute(f"ATTACH 'ducklake:{catalog}' AS lake; USE lake")

    def compact(self) -> None:
        self.db.execute("CALL ducklake_rewrite_data_files('lake', 't', delete_threshold => 0)")


ENGINES: dict[str, Callable[[Path, Course], Engine]] = {
    "skep": Skep,
    "skep-key": partial(Skep, keyed=True),
    "delta": Delta,
    "lance": Lance,
    "ducklake": DuckLake,
    "iceberg": Iceberg,
    "duckdb": DuckDB,
    "duckdb-key": partial(DuckDB, keyed=True),
}
