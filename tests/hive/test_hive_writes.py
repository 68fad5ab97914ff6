"""Hive writes, and `read_acid` gives the rows that Hive does."""

from collections import Counter

import pytest
from engines import Refused
from exchange import (
    ACID,
    LAYOUTS,
    PARTITION_COLUMNS,
    PARTITIONED_ROWS,
    TYPED_COLUMNS,
    WRITES,
    assert_skep_reads,
    read_acid,
    typed_rows,
)


def numbers(count):
    return f"(SELECT posexplode(split(space({count - 1}), ' ')) AS (n, blank)) numbers"


def directories(hive, table):
    return sorted(path.name for path in hive.location(table).rglob("[bd][ae][sl]*_0*"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_kind_of_write_and_every_snapshot(hive, skep, layout):
    hive.run(f"CREATE TABLE t {LAYOUTS[layout]} {ACID}")
    unit = "t" if layout == "flat" else "t PARTITION (p='x')"
    snapshots = {}
    for statement in WRITES:
        hive.run(statement)
        snapshots[hive.write_ids("t")] = assert_skep_reads(skep, hive, "t")
    assert len(set(map(str, snapshots.values()))) == len(WRITES)

    def assert_snapshots_stand():
        for write_ids, rows in snapshots.items():
            assert skep.rows(f"SELECT * FROM {read_acid(hive, 't', write_ids)}") == rows

    assert_snapshots_stand()
    hive.compact(unit, "minor")
    assert_snapshots_stand()
    hive.clean()
    assert_snapshots_stand()

    hive.run("DELETE FROM t WHERE k = 5")
    hive.compact(unit, "major")
    assert_skep_reads(skep, hive, "t")
    assert ("its inputs are still there" in skep.notes) == (hive.major == 4)
    hive.clean()
    assert_skep_reads(skep, hive, "t")
    assert "its inputs are still there" not in skep.notes
    with pytest.raises(Refused, match="not enough history"):
        assert_snapshots_stand()

    key = ", 'x'" if layout == "flat" else ""
    for statement in [
        "UPDATE t SET v = 'after' WHERE k = 1",
        f"INSERT OVERWRITE TABLE {unit} SELECT 8, 'h'{key} UNION ALL SELECT 9, 'i'{key}",
        "DELETE FROM t WHERE k = 8",
        f"INSERT OVERWRITE TABLE {unit} SELECT k, v{key} FROM t WHERE k < 0",
        "INSERT INTO t VALUES (10, 'j', 'x')",
        f"TRUNCATE TABLE {unit};\nINSERT INTO t VALUES (11, 'k', 'x')",
        # Hive 4 writes a base with no file for this.
        "DELETE FROM t",
    ]:
        hive.run(statement)
        assert_skep_reads(skep, hive, "t")


@pytest.mark.hive4
def test_compactions_that_run_as_queries(hive, skep):
    hive.run(f"CREATE TABLE t {LAYOUTS['flat']} {ACID}")
    with hive.setting("hive.compactor.crud.query.based", "true"):
        for kind, writes in [
            ("minor", WRITES[:3]),
            ("major", WRITES[3:4]),
            ("rebalance", WRITES[4:]),
        ]:
            hive.run(";\n".join(writes))
            hive.compact("t", kind)
            hive.clean()
            assert all("_v" in name for name in directories(hive, "t"))
            assert_skep_reads(skep, hive, "t")
    hive.run("DELETE FROM t WHERE k = 5")
    assert_skep_reads(skep, hive, "t")


def test_aborted_writes_are_left_out_by_the_write_id_list(hive, skep):
    hive.run(f"CREATE TABLE t {LAYOUTS['flat']} {ACID}")
    # Hive 3.1 cannot read a table whose only base is an aborted one.
    hive.run(WRITES[0].replace("INTO", "OVERWRITE TABLE"))
    hive.abort("INSERT INTO t VALUES (9, 'aborted', 'x')")
    hive.abort("DELETE FROM t WHERE k = 1")
    hive.abort("INSERT OVERWRITE TABLE t SELECT 8, 'aborted', 'x'")
    hive.run(WRITES[3])
    rows = assert_skep_reads(skep, hive, "t", hive.write_ids("t"))
    assert sorted(k for k, _, _ in rows) == [1, 3, 4]
    assert "took every write" not in skep.notes
    assert skep.rows(f"SELECT * FROM {read_acid(hive, 't')}") != rows
    assert "took every write for committed, up to write id 5" in skep.notes


def test_every_type(hive, skep):
    hive.run(f"CREATE TABLE t ({TYPED_COLUMNS}) {ACID};\nINSERT INTO t {typed_rows()}")
    assert assert_skep_reads(skep, hive, "t").total() == 6
    hive.run(f"""
        CREATE TABLE u (n TIMESTAMP, u UNIONTYPE<INT,STRING>) {ACID};
        INSERT INTO u SELECT CAST('2001-02-03 04:05:06.123456789' AS TIMESTAMP),
            create_union(n, 5, 'five') FROM {numbers(2)}""")
    assert assert_skep_reads(skep, hive, "u").total() == 2


def test_many_row_groups_in_each_codec(hive, skep):
    hive.run(f"CREATE TABLE t (k INT, v STRING) {ACID}")
    hive.run(f"CREATE TABLE n {ACID} AS SELECT n FROM {numbers(25_000)}")
    for codec in ["NONE", "ZLIB", "SNAPPY", *(["ZSTD", "LZ4"] if hive.major == 4 else [])]:
        hive.run(f"""
            ALTER TABLE t SET TBLPROPERTIES ('orc.compress'='{codec}');
            INSERT INTO t SELECT n, concat('{codec}', n % 777) FROM n""")
    hive.run("DELETE FROM t WHERE k % 5 <> 1")
    rows = assert_skep_reads(skep, hive, "t")
    query = f"SELECT * FROM {read_acid(hive, 't')} WHERE k BETWEEN 10990 AND 11010"
    assert skep.rows(query) == Counter(row for row in rows if 10990 <= row[0] <= 11010)


def test_partition_values(hive, skep):
    hive.run(f"""
        CREATE TABLE t (k INT) PARTITIONED BY ({PARTITION_COLUMNS}) {ACID};
        INSERT INTO t {PARTITIONED_ROWS}""")
    skep.run(f"{hive.ddl('t')}; IMPORT TABLE t FROM '{hive.location('t')}'")
    assert skep.rows("SELECT * FROM t") == hive.rows("SELECT * FROM t")
    # Without the table's types, a decimal stays text.
    query = "SELECT k, s, i, d, b FROM {}"
    assert skep.rows(query.format(read_acid(hive, "t"))) == hive.rows(query.format("t"))


@pytest.mark.parametrize(
    "buckets", ["", "CLUSTERED BY (k) INTO 2 BUCKETS"], ids=["flat", "buckets"]
)
def test_a_table_converted_from_plain_orc(hive, skep, buckets):
    hive.run(f"CREATE EXTERNAL TABLE t (k INT, v STRING) {buckets} STORED AS ORC")
    hive.run("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')")
    hive.run("INSERT INTO t VALUES (5, 'e'), (6, 'f'), (7, 'g'), (8, 'h')")
    # As text, copy 10 comes before copy 2, and that is the order of their row ids.
    first = hive.location("t") / "000000_0"
    for copy in [2, 10]:
        first.with_name(f"000000_0_copy_{copy}").write_bytes(first.read_bytes())
    hive.run("ALTER TABLE t SET TBLPROPERTIES ('EXTERNAL'='FALSE', 'transactional'='true')")
    for statement in [
        "DELETE FROM t WHERE k = 6 OR INPUT__FILE__NAME LIKE '%copy_10'",
        "UPDATE t SET v = 'new' WHERE k IN (1, 2, 7)",
    ]:
        with hive.setting("hive.vectorized.execution.enabled", "false"):
            hive.run(statement)
        assert_skep_reads(skep, hive, "t")
    hive.compact("t", "major")
    hive.clean()
    assert not first.exists()
    assert_skep_reads(skep, hive, "t")


def test_loaded_files(hive, skep):
    hive.run(f"""
        CREATE EXTERNAL TABLE plain (k INT) STORED AS ORC;
        INSERT INTO plain VALUES (1), (2), (3);
        INSERT INTO plain VALUES (4), (5);
        CREATE TABLE t (k INT) {ACID}""")
    load = f"LOAD DATA LOCAL INPATH '{hive.location('plain')}'"
    hive.run(
        f"{load} OVERWRITE INTO TABLE t;\n{load} INTO TABLE t;\nDELETE FROM t WHERE k IN (2, 4)"
    )
    assert assert_skep_reads(skep, hive, "t") == Counter([(1,), (3,), (5,)] * 2)


def test_a_stream_is_read_as_far_as_its_side_file_says(hive, skep):
    hive.run(f"CREATE TABLE t (a STRING) {ACID}")
    # Write ids 1 to 3, which leave no rows.
    hive.run(";\n".join(["DELETE FROM t WHERE a = ''"] * 3))
    hive.ask("open stream", str(hive.location("t")), "struct<a:string>", "1", "3")
    for write_id, value in [("1", "first"), ("2", "second")]:
        hive.ask("stream", write_id, value)
        hive.ask("flush stream")
    hive.ask("stream", "3", "third")
    delta = hive.location("t") / "delta_0000001_0000003"
    assert (delta / "bucket_00000_flush_length").exists()
    assert assert_skep_reads(skep, hive, "t") == Counter([("first",), ("second",)])
    assert skep.run(f"SELECT * FROM {read_acid(hive, 't', 't:3:2:2,3')}") == [("first",)]
    hive.ask("close stream")
    assert assert_skep_reads(skep, hive, "t").total() == 3


def test_changed_columns(hive, skep):
    hive.run(f"""
        CREATE TABLE t (k INT, a STRING, n INT, m DECIMAL(5,2)) {ACID};
        INSERT INTO t VALUES (1, 'a', 1, 1.25), (2, 'b', 2, 2.5);
        ALTER TABLE t ADD COLUMNS (added DATE);
        ALTER TABLE t CHANGE COLUMN n n BIGINT;
        ALTER TABLE t CHANGE COLUMN m m DECIMAL(12,4);
        ALTER TABLE t CHANGE COLUMN a renamed STRING;
        ALTER TABLE t SET TBLPROPERTIES ('orc.force.positional.evolution'='true');
        INSERT INTO t VALUES (3, 'c', 5000000000, 1234.5678, DATE '2020-01-01');
        DELETE FROM t WHERE k = 2""")
    assert_skep_reads(skep, hive, "t")
    assert skep.run(f"SELECT renamed FROM {read_acid(hive, 't')} WHERE added IS NULL") == [("a",)]

    hive.run("ALTER TABLE t CHANGE COLUMN k k STRING;\nINSERT INTO t (k) VALUES ('four')")
    with pytest.raises(Refused, match="COMPACT 'major' in Hive"):
        assert_skep_reads(skep, hive, "t")
    hive.compact("t", "major")
    assert assert_skep_reads(skep, hive, "t").total() == 3
    hive.clean()


INSERT_ONLY = "TBLPROPERTIES ('transactional'='true', 'transactional_properties'='insert_only')"


@pytest.mark.parametrize(
    "form",
    [
        "STORED AS ORC",
        "STORED AS PARQUET",
        "STORED AS TEXTFILE",
        "ROW FORMAT DELIMITED FIELDS TERMINATED BY ','",
    ],
    ids=["orc", "parquet", "text", "commas"],
)
def test_an_insert_only_table(hive, skep, form):
    row = """SELECT {}, '"a" b', DATE '2020-01-02', array(1, 2)"""
    hive.run(f"""
        CREATE TABLE t (k INT, v STRING, d DATE, a ARRAY<INT>) PARTITIONED BY (p INT)
        {form} {INSERT_ONLY};
        INSERT INTO t PARTITION (p=1) {row.format(1)};
        INSERT OVERWRITE TABLE t PARTITION (p=1) {row.format(2)};
        INSERT INTO t PARTITION (p=1) {row.format(3)} UNION ALL {row.format("CAST(NULL AS INT)")};
        INSERT INTO t PARTITION (p=2) {row.format(4)}""")
    hive.abort(f"INSERT INTO t PARTITION (p=1) {row.format(5)}")

    def assert_imported():
        source = f"'{hive.location('t')}' WRITE IDS '{hive.write_ids('t')}'"
        script = f"{hive.ddl('t')}; IMPORT TABLE t FROM {source}; SELECT * FROM t; DROP TABLE t"
        rows = skep.rows(script)
        assert rows == hive.rows("SELECT * FROM t")
        assert rows.total() == 4

    assert_imported()
    if "ORC" in form or "PARQUET" in form:
        assert_skep_reads(skep, hive, "t", hive.write_ids("t"))
    hive.compact("t PARTITION (p=1)", "major")
    hive.clean()
    assert_imported()


@pytest.mark.parametrize("form", ["AVRO", "SEQUENCEFILE"])
def test_an_insert_only_table_of_another_format_is_refused(hive, skep, form):
    hive.run(f"CREATE TABLE t (k INT) STORED AS {form} {INSERT_ONLY};\nINSERT INTO t VALUES (1)")
    with pytest.raises(Refused, match="copy the table to one that is STORED AS ORC"):
        assert_skep_reads(skep, hive, "t")
