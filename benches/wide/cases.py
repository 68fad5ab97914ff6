"""What is timed. Each case runs through SQL, unless its name says Python or Shell."""

import pyarrow as pa
import pyarrow.orc
from fixture import Fixture, Step

Steps = Step | tuple[Step, Step]
"""One step for both engines, or Skep's and then DuckDB's."""

COLUMNS = "id BIGINT, code STRING, region STRING, day DATE, qty INT, price DOUBLE, note STRING"
TOTALS = "SELECT count(*), sum(id), sum(qty), sum(price), sum(length(note)) FROM"
COPY = "CREATE TABLE x AS SELECT * FROM t"
EMPTY = f"CREATE TABLE x ({COLUMNS})"
KEYED = f"CREATE TABLE x ({COLUMNS}, PRIMARY KEY (code))"
FILL = "INSERT INTO x SELECT * FROM t"
CHANGES = "(SELECT id + id % 3 * {rows} AS id, qty + 1 AS qty FROM t WHERE id % 10 = 0)"


class Case:
    """`step` is timed. Both engines must give the same rows for `check`, or else for `step`.

    `needs` names what the fixture must have made by then.
    """

    def __init__(
        self, name: str, step: Steps, *, before: Steps = None, check: Steps = None, needs: str = ""
    ) -> None:
        self.name, self.needs = name, needs.split()
        self.step, self.before, self.check = (
            dict(
                zip(
                    ("skep", "duckdb"),
                    steps if isinstance(steps, tuple) else (steps, steps),
                    strict=True,
                )
            )
            for steps in (step, before, check)
        )


def write(name: str, step: Steps, before: Steps = None, needs: str = "") -> Case:
    """A case that leaves the same table `x` in both engines."""
    return Case(name, step, before=before, check=f"{TOTALS} x", needs=needs)


def own(name: str, step: Step, rows: str = "x", before: Step = None, needs: str = "") -> Case:
    """A case that DuckDB has no match for. Afterwards, `rows` are those of `t`."""
    check = (f"{TOTALS} {rows}", f"{TOTALS} t")
    return Case(name, (step, None), before=(before, None), check=check, needs=needs)


def printed(form: str, options: str, reader: str) -> Case:
    """The shell's whole process, beside a COPY inside DuckDB's."""
    step = (
        lambda f: f.shell("--format", form, "-e", "SELECT * FROM t"),
        f"COPY t TO '{{out}}/printed' ({options})",
    )
    query = f"{TOTALS} {reader}('{{out}}/printed')"
    return Case(f"Shell: print as {form}", step, check=lambda f: f.run("duckdb", query))


def copied(extension: str, reader: str) -> Case:
    query = f"{TOTALS} {reader}('{{out}}/t.{extension}')"
    step = f"COPY t TO '{{out}}/t.{extension}'"
    return Case(f"COPY to {extension}", step, check=lambda f: f.run("duckdb", query))


def duckdb_insert(f: Fixture, rows: object) -> None:
    f.duckdb.register("given", rows)
    f.duckdb.execute("INSERT INTO x BY NAME FROM given")


def replica_totals(f: Fixture) -> object:
    f.shell("--format", "csv", "-e", f"{TOTALS} t", warehouse=f.out / "replica")
    return f.run("duckdb", "SELECT * FROM read_csv('{out}/printed')")


CASES = [
    write("CREATE TABLE AS", COPY),
    Case(
        "Write 100 partitions",
        (
            "CREATE TABLE x PARTITIONED BY (day) AS SELECT * FROM t",
            "COPY t TO '{out}/x' (FORMAT parquet, PARTITION_BY day)",
        ),
        check=(f"{TOTALS} x", f"{TOTALS} read_parquet('{{out}}/x/*/*')"),
    ),
    own(
        "Write 16 buckets", "CREATE TABLE x CLUSTERED BY (code) INTO 16 BUCKETS AS SELECT * FROM t"
    ),
    write("Write with a random key", FILL, KEYED),
    write("INSERT VALUES, 1 in 20", "INSERT INTO x VALUES {values}", EMPTY, "values"),
    write("UPDATE one row", "UPDATE x SET qty = 0 WHERE id = {middle}", COPY),
    write("UPDATE a tenth", "UPDATE x SET qty = qty + 1 WHERE id % 10 = 0", COPY),
    write("UPDATE all", "UPDATE x SET price = price * 2", COPY),
    write("DELETE a tenth", "DELETE FROM x WHERE qty < 100", COPY),
    write("DELETE all", "DELETE FROM x", COPY),
    write(
        "MERGE a tenth",
        f"""MERGE INTO x USING {CHANGES} c ON x.id = c.id WHEN MATCHED THEN UPDATE SET qty = c.qty
            WHEN NOT MATCHED THEN INSERT (id, qty) VALUES (c.id, c.qty)""",
        COPY,
    ),
    write(
        "Upsert a tenth",
        """INSERT OR REPLACE INTO x
            SELECT id, code, region, day, qty + 1, price, note FROM t WHERE id % 10 = 0""",
        f"{KEYED}; {FILL}",
    ),
    write("CREATE INDEX", "CREATE INDEX x_codes ON x (code)", COPY),
    Case("Look up by index", "SELECT * FROM i WHERE code = '{code}'", needs="indexed"),
    Case("count(*)", "SELECT count(*) FROM t"),
    Case("min and max", "SELECT min(id), max(qty) FROM t"),
    Case("LIMIT", "SELECT * FROM t LIMIT 10"),
    Case("ORDER BY, LIMIT", "SELECT * FROM t ORDER BY price DESC, id LIMIT 10"),
    Case("ORDER BY", "SELECT * FROM t ORDER BY code"),
    Case("LIKE", "SELECT id FROM t WHERE note LIKE '%777%'"),
    Case("IN list, 1 in 100", "SELECT * FROM t WHERE id IN ({ids})", needs="ids"),
    Case(
        "GROUP BY, 16 groups",
        "SELECT region, count(*), sum(qty), avg(price) FROM t GROUP BY region",
    ),
    Case("count(DISTINCT)", "SELECT count(DISTINCT code) FROM t"),
    Case("Join on text", "SELECT sum(a.qty + b.id) FROM t a JOIN t b ON a.code = b.code"),
    Case(
        "Window",
        """SELECT sum(n * qty)
            FROM (SELECT qty, rank() OVER (PARTITION BY day ORDER BY price) AS n FROM t) w""",
    ),
    Case(
        "Write nested types",
        "CREATE TABLE x AS SELECT * FROM n",
        check="SELECT * FROM x",
        needs="nested",
    ),
    Case("Read nested types", "SELECT * FROM n", needs="nested"),
    Case("Filter by a struct's field", "SELECT id FROM n WHERE item.qty = 7", needs="nested"),
    Case(
        "Explode a list",
        (
            "SELECT sum(length(tag)) FROM n LATERAL VIEW explode(tags) v AS tag",
            "SELECT sum(length(tag)) FROM (SELECT unnest(tags) AS tag FROM n)",
        ),
        needs="nested",
    ),
    Case(
        "Write a text table",
        (
            "CREATE TABLE x STORED AS TEXTFILE AS SELECT * FROM t",
            "COPY t TO '{out}/x.csv' (HEADER false)",
        ),
        check=(f"{TOTALS} x", f"{TOTALS} t"),
    ),
    Case(
        "Read a text table",
        ("SELECT * FROM x", "SELECT * FROM read_csv('{csv}')"),
        before=(
            f"""CREATE EXTERNAL TABLE x ({COLUMNS}) ROW FORMAT DELIMITED FIELDS TERMINATED BY ','
                LOCATION '{{csv.parent}}'""",
            None,
        ),
        needs="csv",
    ),
    Case("Read JSON", "SELECT * FROM read_json('{json}')", needs="json"),
    Case("Read Parquet", "SELECT * FROM read_parquet('{parquet}')", needs="parquet"),
    Case(
        "Read foreign ORC, beside pyarrow",
        ("SELECT * FROM read_orc('{orc}')", lambda f: pyarrow.orc.read_table(f.orc)),
        needs="orc",
    ),
    copied("csv", "read_csv"),
    copied("parquet", "read_parquet"),
    Case(
        "Time travel",
        ("SELECT * FROM h VERSION AS OF {history}", None),
        check=(None, "SELECT * FROM t"),
        needs="history",
    ),
    Case(
        "Change feed of a tenth",
        ("SELECT id, note FROM table_changes('h', {history})", None),
        check=(None, "SELECT id, note FROM t, range(2) WHERE id % 10 = 0"),
        needs="history",
    ),
    own(
        "Major compaction",
        "ALTER TABLE x COMPACT 'major'",
        before=f"{COPY}; UPDATE x SET qty = qty WHERE id % 20 = 0",
    ),
    Case(
        "Shell: SELECT 1",
        (lambda f: f.shell("--format", "csv", "-e", "SELECT 1"), None),
        check=(
            lambda f: f.run("duckdb", "SELECT * FROM read_csv('{out}/printed', header = true)"),
            "SELECT 1",
        ),
    ),
    printed("csv", "HEADER", "read_csv"),
    printed("jsonl", "FORMAT json", "read_json"),
    own("Shell: verify", lambda f: f.shell("verify", warehouse=f.alone), "t", needs="alone"),
    Case(
        "Shell: replicate",
        (lambda f: f.shell("replicate", f.out / "replica", warehouse=f.alone), None),
        check=(replica_totals, f"{TOTALS} t"),
        needs="alone",
    ),
    write(
        "Python: insert Arrow",
        (lambda f: f.skep.table("x").insert(f.flat), lambda f: duckdb_insert(f, f.flat)),
        EMPTY,
    ),
    write(
        "Python: insert pandas",
        (lambda f: f.skep.table("x").insert(f.pandas), lambda f: duckdb_insert(f, f.pandas)),
        EMPTY,
        "pandas",
    ),
    write(
        "Python: insert dicts, 1 in 20",
        (
            lambda f: f.skep.table("x").insert(f.dicts),
            lambda f: duckdb_insert(f, pa.Table.from_pylist(f.dicts)),
        ),
        EMPTY,
        "dicts",
    ),
    Case(
        "Python: fetchall, 1 in 20",
        (
            lambda f: f.table.scan(where=f"id < {f.few}").fetchall(),
            lambda f: f.duckdb.sql(f"FROM t WHERE id < {f.few}").fetchall(),
        ),
    ),
    Case(
        "Python: insert timestamps, decimals and lists, 1 in 20",
        (
            lambda f: f.skep.table("x").insert(f.typed),
            lambda f: duckdb_insert(f, pa.Table.from_pylist(f.typed)),
        ),
        before="CREATE TABLE x AS SELECT * FROM d LIMIT 0",
        check="SELECT * FROM x",
        needs="typed",
    ),
    Case(
        "Python: fetch them",
        (lambda f: f.skep.table("d").fetchall(), lambda f: f.duckdb.table("d").fetchall()),
        needs="typed",
    ),
    Case("Python: to pandas", (lambda f: f.table.to_pandas(), lambda f: f.duckdb.table("t").df())),
    Case("Python: to Polars", (lambda f: f.table.to_polars(), lambda f: f.duckdb.table("t").pl())),
]
