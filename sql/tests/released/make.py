"""Makes an archive of a small warehouse that holds every kind of stored thing.

    python make.py format-1.tar.gz

Run it with a release's `skepdb` and pyarrow, once for each new format. Never replace an archive.
Beside the warehouse it holds `answers.jsonl`: queries, each with the rows that the release gave.
"""

import datetime as dt
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

import skep

BY_HAND = "'no_auto_compaction'='true'"

# Each script runs in a session of its own, whose close flushes its small commits to files.
SESSIONS = [
    f"""
    CREATE DATABASE Sales COMMENT 'what was sold' WITH DBPROPERTIES ('owner'='shop');
    CREATE TABLE Sales.Orders (
      id BIGINT PRIMARY KEY COMMENT 'its number', customer VARCHAR(12) NOT NULL, code CHAR(3),
      total DECIMAL(9,2) DEFAULT 1.50, placed DATE DEFAULT CURRENT_DATE)
    COMMENT 'orders' PARTITIONED BY (region STRING) CLUSTERED BY (id) INTO 3 BUCKETS
    TBLPROPERTIES ({BY_HAND}, 'orc.bloom.filter.columns'='customer');
    INSERT INTO Sales.Orders
    SELECT value * 7 % 60, concat('c', value % 5), 'ab', value * 1.25, DATE '2024-05-01',
      array('eu', 'us', 'a/b é', '', NULL, repeat('long', 80))[value % 6] FROM range(60);
    CREATE INDEX by_customer ON Sales.Orders (customer);

    CREATE TABLE ascending (k BIGINT PRIMARY KEY, v INT)
    TBLPROPERTIES ({BY_HAND}, 'orc.row.index.stride'='1000', 'orc.stripe.size'='50000');
    INSERT INTO ascending SELECT value, value % 3 FROM range(4200);

    CREATE TABLE changing (a INT, b STRING, c FLOAT, s STRUCT<x:INT>) TBLPROPERTIES ({BY_HAND});
    INSERT INTO changing VALUES (1, 'one', 1.5, named_struct('x', 1)), (2, 'two', NULL, NULL);

    CREATE TABLE replaced (k INT, v STRING) PARTITIONED BY (day DATE, shift INT)
    TBLPROPERTIES ({BY_HAND}, 'skep.history.retention'='2 weeks');
    INSERT INTO replaced VALUES (1, 'a', '2024-05-01', 1), (2, 'b', '2024-05-02', 1),
      (3, 'c', '2024-05-03', 2), (4, 'd', '2024-05-04', 2);

    CREATE TABLE every_key (t STRING, b BINARY, d DOUBLE, n DECIMAL(30,2), day DATE, at TIMESTAMP,
      f BOOLEAN, PRIMARY KEY (t, b, d, n, day, at, f));
    INSERT INTO every_key VALUES
      ('a\\0b', unhex('00ff'), -1e300, -12345678901234567890.12, '0001-01-01',
       '1969-12-31 23:59:59.5', true),
      ('', unhex(''), 0e0, 0, '9999-12-31', '2024-05-01 12:00:00', false);

    CREATE TABLE vacuumed (k INT PRIMARY KEY, secret STRING);
    INSERT INTO vacuumed VALUES (1, 'erased'), (2, 'kept');
    CREATE TABLE reused AS SELECT 'first' AS which;
    """,
    """
    UPDATE Sales.Orders SET total = total + 100 WHERE id % 4 = 0;
    DELETE FROM Sales.Orders WHERE id % 9 = 0;
    ALTER TABLE changing ADD COLUMNS (added INT DEFAULT 42);
    ALTER TABLE changing DROP COLUMN b;
    ALTER TABLE changing CHANGE COLUMN a renamed BIGINT;
    ALTER TABLE changing ALTER COLUMN s TYPE STRUCT<x:BIGINT,y:STRING>;
    ALTER TABLE changing ADD COLUMNS (b STRING);
    INSERT INTO changing VALUES (5000000000, 2.5, named_struct('x', 3, 'y', 'why'), 7, 'new');
    INSERT OVERWRITE TABLE replaced PARTITION (day='2024-05-01', shift=1) VALUES (10, 'over');
    TRUNCATE TABLE replaced PARTITION (day='2024-05-02', shift=1);
    ALTER TABLE replaced DROP PARTITION (day='2024-05-03');
    ALTER TABLE replaced ADD PARTITION (day='2024-06-01', shift=3);
    DELETE FROM vacuumed WHERE k = 1;
    ALTER TABLE reused RENAME TO moved;
    CREATE TABLE reused AS SELECT 'second' AS which;
    """,
    """
    INSERT OR REPLACE INTO Sales.Orders VALUES (1, 'c9', 'z', 9, '2024-05-02', 'us'),
      (70, 'c9', 'z', 9, '2024-05-02', 'eu');
    ALTER TABLE Sales.Orders PARTITION (region='eu') COMPACT 'major';
    ALTER TABLE Sales.Orders PARTITION (region='us') COMPACT 'minor';
    ALTER TABLE Sales.Orders ARCHIVE PARTITION (region='a/b é');
    MERGE INTO Sales.Orders o USING (SELECT 70 AS id UNION ALL SELECT 71) s ON o.id = s.id
      WHEN MATCHED THEN UPDATE SET code = 'm'
      WHEN NOT MATCHED THEN INSERT VALUES (s.id, 'c1', NULL, NULL, NULL, 'us');
    VACUUM vacuumed RETAIN 0 HOURS;
    CREATE TABLE restored (k INT PRIMARY KEY) CLUSTERED BY (k) INTO 2 BUCKETS;
    INSERT INTO restored VALUES (1), (2), (3);
    ALTER TABLE restored CLUSTERED BY (k) INTO 3 BUCKETS;
    CREATE TABLE dropped AS SELECT 1 AS a;
    DROP TABLE dropped;

    CREATE VIEW Sales.large (id, amount) AS SELECT id, total FROM Sales.Orders WHERE total > 100;
    CREATE TABLE plain_text (k INT, tags ARRAY<STRING>) PARTITIONED BY (p STRING)
    ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' COLLECTION ITEMS TERMINATED BY '|';
    INSERT INTO plain_text VALUES (1, array('a', 'b'), 'x'), (2, NULL, 'y');
    CREATE TABLE plain_parquet (k INT, v STRING) STORED AS PARQUET;
    INSERT INTO plain_parquet VALUES (1, 'one');
    ALTER TABLE plain_parquet RENAME COLUMN v TO w;
    CREATE TABLE plain_orc (k INT) CLUSTERED BY (k) INTO 2 BUCKETS
    TBLPROPERTIES ('transactional'='false');
    INSERT INTO plain_orc VALUES (1), (2), (3);
    CREATE EXTERNAL TABLE outside (k STRING, v STRING)
    ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde';
    INSERT INTO outside VALUES ('a', 'one, "two"');
    CREATE TABLE converted (k INT) STORED AS TEXTFILE;
    INSERT INTO converted VALUES (1), (2);
    ALTER TABLE converted SET TBLPROPERTIES ('transactional'='true');
    """,
]

BITS = [8, 16, 32, 64]
CODECS = ["ZSTD", "ZLIB", "SNAPPY", "LZ4", "NONE"]

QUERIES = [
    "SHOW DATABASES",
    "SHOW PARTITIONS Sales.Orders",
    "SHOW PARTITIONS replaced",
    "SELECT table_schema, table_name, column_name, ordinal_position, column_default, is_nullable "
    "FROM information_schema.columns WHERE table_schema IN ('default', 'Sales')",
    "SELECT * FROM Sales.Orders WHERE id IN (1, 4, 7, 9, 14, 70, 71, 72)",
    "SELECT * FROM Sales.Orders WHERE customer = 'c1'",
    "SELECT * FROM ascending WHERE k IN (0, 5, 255, 256, 4199, 4200)",
    "SELECT * FROM every_key WHERE t = 'a\\0b' AND b = unhex('00ff') AND d = -1e300 "
    "AND n = -12345678901234567890.12 AND day = DATE '0001-01-01' "
    "AND at = TIMESTAMP '1969-12-31 23:59:59.5' AND f = true",
    *(f"SELECT * FROM {name}" for name in ["Sales.large", "outside"]),
    *(f"SELECT * FROM plain_{kind}" for kind in ["text", "parquet", "orc"]),
]


def every_type() -> pa.Table:
    """For each type, two values near its ends and a NULL."""
    first, last = dt.datetime.min, dt.datetime.max
    late = dt.datetime(1969, 12, 31, 23, 59, 59, 500_000)
    values = {
        "boolean": (pa.bool_(), False, True),
        **{f"int{n}": (pa.type_for_alias(f"int{n}"), -(2**n) // 2, 2**n // 2 - 1) for n in BITS},
        **{f"uint{n}": (pa.type_for_alias(f"uint{n}"), 0, 2**n - 1) for n in BITS},
        "float": (pa.float32(), -0.0, float("inf")),
        "double": (pa.float64(), 5e-324, float("nan")),
        "narrow_decimal": (pa.decimal128(9, 2), Decimal("-0.01"), Decimal("9999999.99")),
        "wide_decimal": (pa.decimal128(38, 0), Decimal(1 - 10**38), Decimal(10**38 - 1)),
        "string": (pa.string(), "", "é😀\0\n"),
        "binary": (pa.binary(), b"", b"\0\xff"),
        "fixed_binary": (pa.binary(2), b"ab", b"\0\xff"),
        "date": (pa.date32(), first.date(), last.date()),
        "time": (pa.time64("us"), first.time(), last.time()),
        "time_ns": (pa.time64("ns"), 1, 86_399_999_999_999),
        "duration": (pa.duration("us"), -1, 2**40),
        "duration_ns": (pa.duration("ns"), -1, 2**62),
        "timestamp": (pa.timestamp("us"), first, last),
        "end_of_1969": (pa.timestamp("us"), late, late - dt.timedelta(seconds=1)),
        "timestamp_ns": (pa.timestamp("ns"), -1, 1_714_564_800_123_456_789),
        "zoned": (pa.timestamp("us", "Europe/Paris"), 0, 1_714_564_800_000_001),
        "zoned_ns": (pa.timestamp("ns", "+05:30"), 0, 1),
        "array": (pa.list_(pa.list_(pa.int32())), [], [[1, None], None]),
        "fixed_array": (pa.list_(pa.float32(), 2), [1, 2], [None, 3]),
        "map": (pa.map_(pa.string(), pa.int64()), [], [("a", 1), ("b", None)]),
        "struct": (pa.struct({"a": pa.int8(), "B c": pa.string()}), {}, {"a": 1, "B c": "x"}),
    }
    columns = {f"a_{name}": pa.array([*two, None], kind) for name, (kind, *two) in values.items()}
    tags, offsets = pa.array([0, 1, 0], pa.int8()), pa.array([0, 0, 1], pa.int32())
    union = pa.UnionArray.from_dense(tags, offsets, [pa.array([7, None]), pa.array(["x"])])
    return pa.table({**columns, "a_union": union})


def shell(warehouse: Path, script: str) -> str:
    command = [sys.executable, "-m", "skep", "-w", warehouse, "--silent", "--format", "jsonl"]
    return subprocess.run(
        command, input=script, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def write(warehouse: Path) -> None:
    for script in SESSIONS:
        shell(warehouse, script)
    with skep.connect(warehouse) as db:
        rows = every_type()
        for codec in CODECS:
            table = db.create_table(f"types_{codec}", rows.schema)
            db.sql(f"ALTER TABLE types_{codec} SET TBLPROPERTIES ('orc.compress'='{codec}')")
            # Repeats give the codec something to do, and text a dictionary.
            table.insert(pa.concat_tables([rows] * 20))
        restored = db.table("restored")
        version = db.version()
        restored.delete("k < 3")
        restored.restore(version)
    # Four runs of one size are merged.
    for k in range(4):
        shell(warehouse, f"INSERT INTO restored VALUES ({10 - k})")
    killed = subprocess.run([sys.executable, __file__, "--die", warehouse], check=False)
    assert killed.returncode == -signal.SIGKILL


def die_with_work_left(warehouse: str) -> None:
    """Leaves an open transaction's files, and commits that only the catalog's log holds."""
    db = skep.connect(warehouse)
    never = db.transaction()
    never.sql("INSERT INTO ascending SELECT value + 10000, 0 FROM range(4200)")
    never.sql("CREATE TABLE never AS SELECT value FROM range(4200)")
    rows = every_type()
    with db.transaction(app_id="loader", app_version=7) as last:
        last.table("types_zstd").insert(rows)
        last.sql("DELETE FROM ascending WHERE k BETWEEN 1 AND 40")
        last.sql("UPDATE Sales.Orders SET customer = 'c1' WHERE id = 7")
        last.sql("INSERT INTO Sales.Orders VALUES (72, 'c1', 'new', 3, '2024-05-03', 'asia')")
    os.kill(os.getpid(), signal.SIGKILL)


def answers(warehouse: Path) -> str:
    queries = list(QUERIES)
    names = "Sales.Orders ascending changing replaced every_key moved reused restored converted"
    for name in [*names.split(), "vacuumed", *(f"types_{codec}" for codec in CODECS)]:
        queries += [f"SELECT *, ROW__ID FROM {name}", f"DESCRIBE HISTORY {name}"]
    for name in ["Sales.Orders", "changing", "replaced", "restored"]:
        history = shell(warehouse, f"DESCRIBE HISTORY {name}").splitlines()
        versions = sorted(json.loads(line)["version"] for line in history)
        queries += [f"SELECT * FROM {name} VERSION AS OF {version}" for version in versions]
        queries += [f"SELECT * FROM table_changes('{name}', {versions[0]}, {versions[-1]})"]
    script = [f"SELECT {json.dumps(query)} AS query; {query};" for query in queries]
    return shell(warehouse, "\n".join(script))


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main(target: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(target, "x:gz") as archive:
        warehouse, copy, answered = (
            Path(scratch, n) for n in ["warehouse", "copy", "answers.jsonl"]
        )
        write(warehouse)
        # Opening a warehouse tidies it, so the answers come from a copy.
        answered.write_text(answers(shutil.copytree(warehouse, copy)))
        for path in [warehouse, answered]:
            archive.add(path, path.name, filter=without_owner)


if __name__ == "__main__":
    if sys.argv[1] == "--die":
        die_with_work_left(sys.argv[2])
    else:
        main(sys.argv[1])
