"""The same rows in Skep, in DuckDB and in the forms that a case may load them from."""

import shutil
import subprocess
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.orc

import skep

Step = str | Callable[["Fixture"], Any] | None
"""Statements with `;` between them, in which `{name}` is the fixture's attribute; or a function."""

FLAT = """
    SELECT i AS id, left(md5(i::VARCHAR), 16) AS code, 'region ' || hash(i) % 16 AS region,
        DATE '2024-01-01' + (hash(i, 1) % 100)::INT AS day, (hash(i, 2) % 1000)::INT AS qty,
        (hash(i, 3) % 100000) / 100 AS price,
        'note ' || hash(i, 4) % 100000 || ' of an order' AS note
    FROM range($rows) numbers(i)"""
NESTED = """
    SELECT id, [region, note][:1 + qty % 2] AS tags, {'qty': qty, 'price': price} AS item,
        MAP {'a': qty, 'b': 1} AS counts FROM flat"""
TYPED = """
    SELECT id, day + to_seconds(qty) AS moment, price::DECIMAL(9, 2) AS price, [qty, 1] AS counts
    FROM flat"""


class Fixture:
    """Both engines have the table `t`. A case may make the table `x`, and write below `out`."""

    def __init__(self, directory: Path, rows: int, shell: Path) -> None:
        directory.mkdir()
        self.directory, self.rows, self.program = directory, rows, shell
        self.out = directory / "out"
        self.skep = skep.connect(directory / "warehouse", progress=False)
        self.duckdb = duckdb.connect(directory / "duckdb")
        self.duckdb.execute("SET enable_progress_bar = false")
        self.flat = self.duckdb.sql(FLAT, params={"rows": rows}).to_arrow_table()
        self.duckdb.register("flat", self.flat)
        self.duckdb.execute("CREATE TABLE t AS FROM flat")
        self.table = self.skep.create_table("t", self.flat)
        self.middle, self.code = rows // 2, self.flat["code"][rows // 2].as_py()

    def close(self) -> None:
        self.skep.close()
        self.duckdb.close()

    def reset(self, engine: str) -> None:
        self.run(engine, "DROP TABLE IF EXISTS x")
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir()

    def run(self, engine: str, step: Step) -> Any:
        if not isinstance(step, str):
            return step and step(self)
        for statement in step.split(";"):
            text = statement.format_map(_Attributes(self))
            result = self.skep.sql(text) if engine == "skep" else self.duckdb.sql(text)
        if text.lstrip().startswith("SELECT"):
            return result.to_arrow() if engine == "skep" else result.to_arrow_table()
        return None

    def shell(self, *arguments: object, warehouse: Path | None = None) -> None:
        """Runs the shell, with its standard output in the file `out/printed`."""
        command = [self.program, "-s", "-w", warehouse or self.directory / "warehouse", *arguments]
        with open(self.out / "printed", "wb") as printed:
            subprocess.run(list(map(str, command)), check=True, stdout=printed)

    @cached_property
    def nested(self) -> pa.Table:
        rows = self.duckdb.sql(NESTED).to_arrow_table()
        self.duckdb.register("nested", rows)
        self.duckdb.execute("CREATE TABLE n AS FROM nested")
        self.skep.create_table("n", rows)
        return rows

    @cached_property
    def history(self) -> int:
        """The version of the table `h` before an update of a tenth of its rows."""
        self.skep.create_table("h", self.flat)
        version = self.skep.version()
        self.skep.sql("UPDATE h SET qty = qty + 1 WHERE id % 10 = 0")
        return version

    @cached_property
    def indexed(self) -> None:
        for engine in ("skep", "duckdb"):
            self.run(engine, "CREATE TABLE i AS SELECT * FROM t; CREATE INDEX codes ON i (code)")

    @cached_property
    def alone(self) -> Path:
        """A closed warehouse that has only `t`."""
        with skep.connect(self.directory / "alone", progress=False) as db:
            db.create_table("t", self.flat)
        return self.directory / "alone"

    def _copied(self, name: str, options: str) -> Path:
        path = self.directory / name
        path.parent.mkdir()
        self.duckdb.execute(f"COPY t TO '{path}' ({options})")
        return path

    @cached_property
    def csv(self) -> Path:
        return self._copied("csv/t.csv", "HEADER false")

    @cached_property
    def json(self) -> Path:
        return self._copied("json/t.json", "FORMAT json")

    @cached_property
    def parquet(self) -> Path:
        return self._copied("parquet/t.parquet", "FORMAT parquet")

    @cached_property
    def orc(self) -> Path:
        pyarrow.orc.write_table(self.flat, self.directory / "t.orc", compression="zstd")
        return self.directory / "t.orc"

    @cached_property
    def few(self) -> int:
        """The rows for ways in and out that handle each value by itself: one in twenty."""
        return max(10, self.rows // 20)

    @cached_property
    def dicts(self) -> list[dict[str, Any]]:
        return self.flat[: self.few].to_pylist()

    @cached_property
    def typed(self) -> list[dict[str, Any]]:
        """The rows of the table `d`, which has timestamps, decimals and lists."""
        rows = self.duckdb.sql(f"{TYPED} LIMIT {self.few}").to_arrow_table()
        self.duckdb.from_arrow(rows).create("d")
        self.skep.create_table("d", rows)
        return rows.to_pylist()

    @cached_property
    def values(self) -> str:
        row = "({id}, '{code}', '{region}', DATE '{day}', {qty}, {price}, '{note}')"
        return ", ".join(map(row.format_map, self.dicts))

    @cached_property
    def ids(self) -> str:
        return ", ".join(str(n * 7) for n in range(self.few // 5))

    @cached_property
    def pandas(self) -> Any:
        return self.flat.to_pandas(date_as_object=False)


class _Attributes:
    def __init__(self, fixture: Fixture) -> None:
        self.fixture = fixture

    def __getitem__(self, name: str) -> Any:
        return getattr(self.fixture, name)


def digest(result: Any) -> object:
    """The number of rows, and a total for each column of numbers, text or lists."""
    if isinstance(result, list):
        return len(result), sum(row[0] for row in result)
    totals = []
    for column in pa.table(result).flatten().columns:
        if pa.types.is_list(column.type):
            column = pc.list_value_length(column)
        elif column.type in (pa.string(), pa.large_string(), pa.string_view()):
            column = pc.binary_length(column.cast(pa.large_string()))
        elif pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
            continue
        totals.append(f"{pc.sum(column.cast(pa.float64(), safe=False)).as_py() or 0:.9g}")
    return len(result), totals
