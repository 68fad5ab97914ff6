"""Real tables go through the shell, and every answer must equal DuckDB's.

SKEP names the shell (default: this Python's own, else the debug build), SKEP_CORPUS the outside
test files, and SKEP_TPCH_SCALE the size of the TPC-H tables.
"""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow.orc
import pytest

ROOT = Path(__file__).resolve().parent.parent
TOOLS = os.pathsep.join(
    [str(Path(sys.executable).parent), str(ROOT / "target/debug"), *os.get_exec_path()]
)
EVENT_COLUMNS = ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"]


def tool(name):
    found = shutil.which(name, path=TOOLS)
    assert found, f"{name} is neither built nor installed"
    return os.path.abspath(found)


def fingerprint(rows):
    """Depends on every value of every row, and not on the order of the rows."""
    return rows.aggregate(f"count(*), sum(hash({', '.join(rows.columns)}))").fetchall()


class Skep:
    """The shell on one warehouse. Each call is a new process, so each reopens it."""

    def __init__(self, directory):
        self.directory = directory
        self.warehouse = directory / "warehouse"

    def run(self, sql, stdout=subprocess.PIPE):
        command = [
            tool(os.environ.get("SKEP", "skep")),
            "-w",
            self.warehouse,
            "--format",
            "csv",
            "-e",
            sql,
        ]
        return subprocess.run(
            command,
            cwd=self.directory,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            check=False,
        )

    def execute(self, sql, stdout=subprocess.PIPE):
        done = self.run(sql, stdout)
        assert done.returncode == 0, done.stderr
        return done

    def refuses(self, sql, *words):
        done = self.run(sql)
        assert done.returncode == 1, done.stderr
        assert "panicked" not in done.stderr
        message = done.stderr.partition("error: line 1")[2].partition("\n  1 | ")[0]
        assert all(word in message for word in words), done.stderr


class Twins:
    """One table, kept in both engines."""

    def __init__(self, directory, table, queries):
        self.skep, self.table, self.queries = Skep(directory), table, queries
        self.duck = duckdb.connect(config={"temp_directory": str(directory / "spill")})

    def change(self, sql, verb):
        (count,) = self.duck.execute(sql).fetchone()
        assert count > 1
        assert f"{count:,} rows {verb}" in self.skep.execute(sql).stderr
        self.check()

    def compact(self, kind):
        self.skep.execute(f"ALTER TABLE {self.table} COMPACT '{kind}' AND WAIT")
        self.check()

    def check(self):
        for query in [f"SELECT * FROM {self.table}", *self.queries]:
            self.check_answer(query)
        self.check_files()

    def check_answer(self, query):
        answer = self.skep.directory / "answer.csv"
        with answer.open("w") as out:
            self.skep.execute(query, out)
        wanted = self.duck.sql(query)
        columns = {name: str(kind) for name, kind in zip(wanted.columns, wanted.types, strict=True)}
        got = self.duck.read_csv(str(answer), header=True, columns=columns, auto_detect=False)
        assert len(wanted) > 0
        assert fingerprint(got) == fingerprint(wanted), f"{query}\n{got.except_(wanted).limit(5)}"

    def check_files(self):
        """pyarrow reads every file, and Hive's rules find the right number of rows in them."""
        live_rows = 0
        for path in self.skep.warehouse.joinpath(self.table).rglob("bucket_*"):
            file = pyarrow.orc.ORCFile(path)
            assert sum(len(file.read_stripe(n)) for n in range(file.nstripes)) == file.nrows
            assert file.schema.names == EVENT_COLUMNS
            if path.parent in self.directories() and not path.name.startswith("_"):
                live_rows += file.nrows * (-1 if path.parent.name.startswith("delete_") else 1)
        assert live_rows == len(self.duck.table(self.table))

    def directories(self):
        table = self.skep.warehouse / self.table
        paths = (path.parent for path in table.rglob("bucket_*"))
        return {
            path
            for path in paths
            if not any(part[0] in "_." for part in path.relative_to(table).parts)
        }

    def kinds(self, partition=""):
        """The kind of each directory of a partition, such as ['base', 'delta']."""
        parent = self.skep.warehouse / self.table / partition
        return sorted(
            path.name.rstrip("_0123456789") for path in self.directories() if path.parent == parent
        )


def test_nyse_daily(tmp_path):
    if "SKEP_CORPUS" not in os.environ:
        pytest.skip("SKEP_CORPUS is not set")
    shutil.copy(Path(os.environ["SKEP_CORPUS"], "text/NYSE_daily.tsv"), tmp_path / "daily.tsv")
    columns = """exch STRING, symbol STRING, ymd DATE, price_open DECIMAL(8,2), price_high DOUBLE,
        price_low FLOAT, price_close DOUBLE, volume INT, price_adj_close DECIMAL(8,2)"""
    twins = Twins(
        tmp_path,
        "stocks",
        [
            """SELECT symbol, count(*) AS days, sum(volume) AS volume, max(price_close) AS high,
                sum(price_open) AS opens, min(ymd) AS since FROM stocks GROUP BY symbol""",
            "SELECT ymd, price_close FROM stocks WHERE symbol = 'CA' AND ymd >= DATE '2009-06-01'",
            """SELECT symbol, ymd, volume FROM (SELECT *, rank() OVER (PARTITION BY symbol
                ORDER BY volume DESC) AS place FROM stocks) ranked WHERE place = 1""",
        ],
    )
    twins.skep.execute(
        f"""CREATE TABLE stocks ({columns}) CLUSTERED BY (symbol) INTO 4 BUCKETS
            ROW FORMAT DELIMITED FIELDS TERMINATED BY '\\t' STORED AS ORC;
        LOAD DATA LOCAL INPATH 'daily.tsv' INTO TABLE stocks"""
    )
    twins.duck.execute(f"CREATE TABLE stocks ({columns})")
    twins.duck.read_csv(str(tmp_path / "daily.tsv"), sep="\t", header=False).insert_into("stocks")
    assert len(twins.duck.table("stocks")) == 57_391
    go_through_a_life(
        twins,
        "UPDATE stocks SET price_close = price_close / 2 WHERE symbol IN ('CA', 'CB')",
        "DELETE FROM stocks WHERE volume < 2000 OR (symbol = 'CB' AND ymd < DATE '2009-03-01')",
    )


def test_tpch_lineitem(tmp_path):
    scale = os.environ.get("SKEP_TPCH_SCALE", "0.01")
    generate = [tool("tpchgen-cli"), "parquet", "-s", scale, "-T", "lineitem", "-o", tmp_path]
    subprocess.run(generate, check=True)
    twins = Twins(
        tmp_path,
        "lineitem",
        [
            """SELECT l_returnflag, l_linestatus, sum(l_quantity) AS quantity, count(*) AS items,
                sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) AS charge
                FROM lineitem WHERE l_shipdate <= DATE '1998-09-02' GROUP BY 1, 2""",
            """SELECT sum(l_extendedprice * l_discount) AS revenue FROM lineitem
                WHERE l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'
                AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24""",
            "SELECT * FROM lineitem WHERE l_orderkey BETWEEN 3000 AND 3100",
        ],
    )
    twins.skep.execute("CREATE TABLE lineitem AS SELECT * FROM read_parquet('lineitem.parquet')")
    twins.duck.read_parquet(str(tmp_path / "lineitem.parquet")).create("lineitem")
    go_through_a_life(
        twins,
        """UPDATE lineitem SET l_discount = l_discount + 0.01, l_comment = 'repriced'
            WHERE l_shipmode = 'AIR' AND l_quantity < 10""",
        "DELETE FROM lineitem WHERE l_orderkey % 50 = 0",
    )


def test_tpch_queries(tmp_path):
    scale = os.environ.get("SKEP_TPCH_SCALE", "0.02")
    subprocess.run([tool("tpchgen-cli"), "parquet", "-s", scale, "-o", tmp_path], check=True)
    skep, duck = Skep(tmp_path), duckdb.connect()
    for file in tmp_path.glob("*.parquet"):
        skep.execute(f"CREATE TABLE {file.stem} AS SELECT * FROM read_parquet('{file.name}')")
        duck.read_parquet(str(file)).create(file.stem)
    queries = (ROOT / "benches/tpch/queries.sql").read_text().split(";\n")[:-1]
    assert len(queries) == 22
    for query in queries:
        wanted = duck.sql(query).fetchall()
        for setting in ["", "SET hive.optimize.ppd=false;\n"]:
            rows = list(csv.reader(skep.execute(setting + query).stdout.splitlines()))[1:]
            assert len(rows) == len(wanted) > 0, query
            for row, wanted_row in zip(rows, wanted, strict=True):
                for cell, value in zip(row, wanted_row, strict=True):
                    # DuckDB's quotients are doubles, and Skep's are decimals.
                    if isinstance(value, float):
                        assert float(cell) == pytest.approx(value, abs=2e-6), query
                    else:
                        assert cell == str(value), query


def go_through_a_life(twins, update, delete):
    twins.check()
    twins.change(update, "updated")
    twins.change(delete, "deleted")
    assert twins.kinds() == ["delete_delta", "delete_delta", "delta", "delta"]
    twins.compact("minor")
    assert twins.kinds() == ["delete_delta", "delta"]
    twins.compact("major")
    assert twins.kinds() == ["base"]
    twins.change(update, "updated")


@pytest.fixture
def skep(tmp_path):
    """A shell with the table `t`, which the test must leave as it found it."""
    shell = Skep(tmp_path)
    shell.execute(
        """CREATE TABLE t (id INT PRIMARY KEY, name STRING);
        INSERT INTO t SELECT value, md5(CAST(value AS STRING)) FROM range(5000);
        DELETE FROM t WHERE id = 4999"""
    )

    def state():
        files = {
            path: path.read_bytes() for path in shell.warehouse.glob("t/**/*") if path.is_file()
        }
        return files, shell.execute("SELECT * FROM t ORDER BY id").stdout

    before = state()
    yield shell
    assert state() == before


def truncated(data):
    return data[: len(data) // 2]


def damaged(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 0x10]) + data[middle + 1 :]


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("more.orc", truncated),
        ("more.orc", damaged),
        ("more.parquet", truncated),
        ("more.csv.gz", truncated),
    ],
)
def test_a_spoiled_input_file_is_refused_by_name(skep, name, spoil):
    skep.execute(f"COPY (SELECT id + 5000 AS id, name FROM t) TO '{name}'")
    path = skep.directory / name
    path.write_bytes(spoil(path.read_bytes()))
    skep.refuses(f"INSERT INTO t SELECT * FROM read_{name.split('.')[1]}('{name}')", name)


@pytest.mark.parametrize("spoil", [truncated, damaged])
def test_a_spoiled_table_file_is_an_error_and_never_an_answer(skep, spoil):
    (path,) = skep.warehouse.glob("t/delta_*/bucket_00000")
    sound = path.read_bytes()
    path.write_bytes(spoil(sound))
    for sql in [
        "SELECT * FROM t",
        "UPDATE t SET name = upper(name)",
        "ALTER TABLE t COMPACT 'major' AND WAIT",
    ]:
        skep.refuses(sql, "bucket_00000")
    path.write_bytes(sound)


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("INSERT INTO t VALUES (-1, 'fine'), ('seven', 'wrong')", ["seven"]),
        ("INSERT INTO t VALUES (3000000000, 'too big')", ["3000000000"]),
        ("INSERT INTO t VALUES (array(1), 'a list')", ["id"]),
        ("UPDATE t SET id = name", ["id"]),
        ("INSERT INTO t VALUES (-1, 'new'), (7, 'taken')", ["primary key", "7"]),
        ("INSERT INTO t VALUES (-1)", ["2 column", "(id, name)"]),
        ("DELETE FROM t WHERE", ["syntax error"]),
        ("DELETE FROM t WHERE nmae = 'x'", ["did you mean `name`"]),
        ("DELET FROM t", ["DELETE"]),
        ("UPDATE t SET name = 'never closed", ["syntax error"]),
    ],
)
def test_a_wrong_type_or_a_bad_statement_is_explained(skep, sql, words):
    skep.refuses(sql, *words)
