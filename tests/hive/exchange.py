"""How each engine reads the other's tables, and the statements and values that both are given."""

import shutil
import uuid

ACID = "STORED AS ORC TBLPROPERTIES ('transactional'='true')"


def stored(hive, *properties):
    """The end of a CREATE TABLE in Skep that `hive` can read: Hive 3 lacks the default codec."""
    codec = ["'orc.compress'='ZLIB'"] if hive.major == 3 else []
    listed = ", ".join(["'no_auto_compaction'='true'", *codec, *properties])
    return f"STORED AS ORC TBLPROPERTIES ({listed})"


def read_acid(hive, table, write_ids=None):
    arguments = ", ".join(f"'{text}'" for text in [hive.location(table), write_ids] if text)
    return f"read_acid({arguments})"


def assert_skep_reads(skep, hive, table, write_ids=None):
    """Gives the rows, on which both agree."""
    rows = hive.rows(f"SELECT * FROM {table}")
    assert skep.rows(f"SELECT * FROM {read_acid(hive, table, write_ids)}") == rows
    return rows


def attach(hive, skep, table, way="directory"):
    """Makes `table` in Hive from a copy of Skep's directory or an export, as docs/hive.md says."""
    copy = hive.home / "warehouse" / f"{hive.database}.db" / uuid.uuid4().hex
    if way == "export":
        skep.run(f"EXPORT TABLE {table} TO '{copy}'")
        script = (copy / "_create_table.sql").read_text()
    else:
        script = "\n".join(line for (line,) in skep.run(f"SHOW CREATE TABLE {table} FOR HIVE"))
        shutil.copytree(skep.warehouse / table, copy)
    hive.ask("hivevar", "location", f"file://{copy}")
    hive.run(f"DROP TABLE IF EXISTS {table};\n{script}")
    return copy


def assert_hive_gives(hive, query, rows):
    """Hive has two readers: one by rows for a simple query, and one by vectors for a job."""
    for conversion in ["more", "none"]:
        with hive.setting("hive.fetch.task.conversion", conversion):
            assert hive.rows(query) == rows, f"{query}, with conversion {conversion}"


LAYOUTS = {
    "flat": "(k INT, v STRING, p STRING)",
    "divided": "(k INT, v STRING) PARTITIONED BY (p STRING) CLUSTERED BY (k) INTO 3 BUCKETS",
}

WRITES = [
    "INSERT INTO t VALUES (1, 'a', 'x'), (2, 'b', 'x'), (3, NULL, 'x'), (4, 'd', 'y')",
    "INSERT INTO t VALUES (5, 'e', 'x'), (6, 'f', 'y'), (6, 'f', 'y'), (NULL, 'g', 'x')",
    "UPDATE t SET v = concat(v, '!') WHERE k IN (1, 4, 5)",
    "DELETE FROM t WHERE k = 2",
    "MERGE INTO t USING (SELECT 1 AS k UNION ALL SELECT 3 UNION ALL SELECT 7) s ON t.k = s.k "
    "WHEN MATCHED AND s.k = 3 THEN DELETE WHEN MATCHED THEN UPDATE SET v = 'merged' "
    "WHEN NOT MATCHED THEN INSERT VALUES (s.k, 'new', 'x')",
]

# For each type, values as text: its ends, and those that formats and hashes get wrong.
SCALARS = {
    "BOOLEAN": ["true", "false"],
    "TINYINT": ["-128", "0", "127"],
    "SMALLINT": ["-32768", "300", "32767"],
    "INT": ["-2147483648", "7", "2147483647"],
    "BIGINT": ["-9223372036854775808", "300000000000", "9223372036854775807"],
    "FLOAT": ["12.34", "-0.5", "Infinity", "NaN"],
    "DOUBLE": ["12.34", "-1e300", "-Infinity", "NaN"],
    "DECIMAL(10,2)": ["18", "-18.50", "0", "99999999.99"],
    "DECIMAL(38,10)": ["1234567890123456789012345678.0123456789", "-0.0000000001", "1000"],
    "STRING": ["", "é", "强大的𠿼", "a\\tb\\nc ", "NULL"],
    "VARCHAR(20)": ["", "é", "test string"],
    "CHAR(6)": ["", "é", "sixsix"],
    "BINARY": ["", "é", "abcdefgh"],
    "DATE": ["1970-01-01", "1950-11-19", "9999-12-31", "0001-01-01", "1582-10-04"],
    "TIMESTAMP": [
        "2017-02-24 10:56:29.111111",
        "1960-01-01 00:00:56.0002",
        "1969-12-31 23:59:58.5",
        "9999-12-31 23:59:59.999999",
        "1500-03-01 01:02:03",
    ],
}
NESTED = {
    "ARRAY<INT>": "array(n, CAST(NULL AS INT))",
    "MAP<STRING,ARRAY<STRING>>": "map('a', array('x', 'é'), 'b', array(CAST(n AS STRING)))",
    "STRUCT<Amount:DECIMAL(5,2),tags:ARRAY<INT>>": (
        "named_struct('Amount', CAST(n AS DECIMAL(5,2)), 'tags', array(n))"
    ),
}
TYPED_COLUMNS = ", ".join(f"c{at} {name}" for at, name in enumerate(["INT", *SCALARS, *NESTED]))


def literal(text, name):
    return text if name == "BOOLEAN" else f"CAST('{text}' AS {name})"


def typed_rows():
    """A query for `TYPED_COLUMNS` with every value above, and NULL."""

    def row(n):
        cells = [
            literal(values[n], name) if n < len(values) else f"CAST(NULL AS {name})"
            for name, values in SCALARS.items()
        ]
        named = ", ".join(f"{cell} AS c{at}" for at, cell in enumerate(cells, 1))
        return f"SELECT CAST({n} AS INT) AS n, {named}"

    rows = " UNION ALL ".join(map(row, range(6)))
    return f"SELECT s.*, {', '.join(NESTED.values())} FROM ({rows}) s"


PARTITION_COLUMNS = "s STRING, i INT, d DATE, m DECIMAL(5,2), b BOOLEAN"
PARTITIONED_ROWS = """VALUES
    (1, 'a/b', -1, DATE '2020-02-29', 1.50, true),
    (2, 'B B', 0, DATE '1950-01-01', 100, false),
    (3, 'a%3Ab', 1, DATE '2020-02-29', -0.25, true),
    (4, 'é=#:', 2, DATE '2020-02-29', 0, true),
    (5, '007', NULL, NULL, NULL, false)"""
