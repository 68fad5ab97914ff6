"""Skep writes, and Hive gives the same rows, from the table's directory and from an export."""

from collections import Counter

import pyorc
import pytest
from engines import Refused
from exchange import (
    ACID,
    LAYOUTS,
    PARTITION_COLUMNS,
    PARTITIONED_ROWS,
    SCALARS,
    TYPED_COLUMNS,
    WRITES,
    assert_hive_gives,
    assert_skep_reads,
    attach,
    literal,
    stored,
    typed_rows,
)

WAYS = ["directory", "export"]


def assert_hive_reads(hive, skep, way="directory", query="SELECT * FROM t"):
    """Gives the rows, on which both agree."""
    attach(hive, skep, "t", way)
    rows = skep.rows(query)
    assert_hive_gives(hive, query, rows)
    return rows


def series(count):
    return f"(SELECT value AS n FROM range({count}) ORDER BY 1) s"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_kind_of_write(hive, skep, layout):
    skep.run(f"CREATE TABLE t {LAYOUTS[layout]} {stored(hive)}")
    unit, key = ("t", ", 'x'") if layout == "flat" else ("t PARTITION (p='x')", "")
    large = f"INSERT INTO t SELECT n + 100, 'large', 'x' FROM {series(70_000)}"
    for script in [
        # Small commits of one process, which reach the files together.
        ";".join(WRITES[:3]),
        *WRITES[3:],
        f"BEGIN; {large}; DELETE FROM t WHERE k = 1; ROLLBACK",
        # A transaction that changes its own rows.
        f"BEGIN; {large}; UPDATE t SET v = 'own' WHERE k % 2 = 0; "
        "DELETE FROM t WHERE k > 120; COMMIT",
        "ALTER TABLE t COMPACT 'minor'",
        "UPDATE t SET k = k + 1, p = 'y' WHERE k = 110; ALTER TABLE t COMPACT 'major'",
        "RESTORE TABLE t TO VERSION AS OF 3",
        f"BEGIN; INSERT OVERWRITE TABLE {unit} VALUES (8, 'h'{key}), (9, 'i'{key}); "
        "DELETE FROM t WHERE k = 8; COMMIT",
        "ALTER TABLE t CLUSTERED BY (v) INTO 2 BUCKETS",
        f"TRUNCATE TABLE {unit}",
    ]:
        skep.run(script)
        assert_hive_reads(hive, skep)
    assert_hive_reads(hive, skep, "export")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_hive_carries_on_with_the_table(hive, skep, layout, way):
    skep.run(f"CREATE TABLE t {LAYOUTS[layout]} {stored(hive)}; {'; '.join(WRITES[:3])}")
    assert_hive_reads(hive, skep, way)
    for statement in WRITES[3:]:
        hive.run(statement)
        assert assert_skep_reads(skep, hive, "t") == skep.rows(f"{statement}; SELECT * FROM t")
    hive.compact("t" if layout == "flat" else "t PARTITION (p='x')", "major")
    hive.clean()
    assert assert_skep_reads(skep, hive, "t") == skep.rows("SELECT * FROM t")


@pytest.mark.parametrize("way", WAYS)
def test_every_type(hive, skep, way):
    skep.run(f"CREATE TABLE t ({TYPED_COLUMNS}) {stored(hive)}; INSERT INTO t {typed_rows()}")
    assert assert_hive_reads(hive, skep, way).total() == 6


@pytest.mark.parametrize("way", WAYS)
def test_types_that_hive_lacks_read_as_they_are_stored(hive, skep, way):
    skep.run(f"""
        CREATE TABLE t (a TINYINT UNSIGNED, b BIGINT UNSIGNED, c TIME, d TIMESTAMP(9),
            e TIMESTAMP WITH TIME ZONE 'Asia/Tokyo', f BINARY(2), g ARRAY<INT,2>, h TIMESTAMP)
        {stored(hive)};
        INSERT INTO t VALUES (255, '18446744073709551615', '00:00:01',
            '2001-02-03 04:05:06.123456789', '2020-06-01 12:00:00+09:00', X'6162', array(1, 2),
            '1969-12-31 23:59:59.5')""")
    attach(hive, skep, "t", way)
    times = ("2001-02-03 04:05:06.123456789", "2020-06-01 03:00:00")
    # ORC cannot hold the last second of 1969.
    row = (255, 2**64 - 1, 10**6, *times, "YWI=", (1, 2), "1970-01-01 00:00:00.5")
    assert_hive_gives(hive, "SELECT * FROM t", Counter([row]))


def test_unions_and_comments(hive, skep):
    hive.run(f"""
        CREATE TABLE u (u UNIONTYPE<INT,STRING>) {ACID};
        INSERT INTO u SELECT create_union(n, 5, 'five')
        FROM (SELECT explode(array(0, 1)) AS n) s""")
    skep.run(f"""
        CREATE TABLE t (u UNIONTYPE<INT,STRING> COMMENT "it's $HOME; `é`") {stored(hive)};
        IMPORT TABLE t FROM '{hive.location("u")}'""")
    assert assert_hive_reads(hive, skep) == Counter([(5,), ("five",)])
    assert hive.run("DESCRIBE t")[0][2].strip() == "it's $HOME; `é`"


@pytest.mark.parametrize("way", WAYS)
def test_partition_values(hive, skep, way):
    skep.run(f"""
        CREATE TABLE t (k INT) PARTITIONED BY ({PARTITION_COLUMNS}) {stored(hive)};
        INSERT INTO t {PARTITIONED_ROWS}""")
    assert assert_hive_reads(hive, skep, way).total() == 5
    assert hive.run("SELECT k FROM t WHERE s = 'a/b' AND m = 1.5 AND d > '2000-01-01'") == [(1,)]

    skep.run(f"""
        CREATE TABLE u (k INT) PARTITIONED BY (s STRING, t TIMESTAMP, f DOUBLE) {stored(hive)};
        INSERT INTO u VALUES (1, '', '2020-01-02 03:04:05.5', 1), (2, NULL, '2020-01-02', 0.25)""")
    attach(hive, skep, "u", way)
    assert sorted(hive.run("SELECT * FROM u")) == [
        (1, "__SKEP_EMPTY_PARTITION__", "2020-01-02 03:04:05.5", 1),
        (2, "__HIVE_DEFAULT_PARTITION__", "2020-01-02 00:00:00", 0.25),
    ]


@pytest.mark.parametrize("way", WAYS)
def test_changed_columns(hive, skep, way):
    skep.run(f"""
        CREATE TABLE t (k INT, A STRING, b STRING, n INT, m DECIMAL(5,2)) {stored(hive)};
        INSERT INTO t VALUES (1, 'a', 'b', 1, 1.25), (2, 'a', 'b', 2, 2.5)""")
    skep.run("""
        ALTER TABLE t RENAME COLUMN a TO renamed; ALTER TABLE t DROP COLUMN b;
        ALTER TABLE t ADD COLUMNS (added STRING);
        ALTER TABLE t ALTER COLUMN n TYPE BIGINT; ALTER TABLE t ALTER COLUMN m TYPE DECIMAL(22,4);
        INSERT INTO t VALUES (3, 'r', 5000000000, 1234.5678, 'new');
        DELETE FROM t WHERE k = 2""")
    assert_hive_reads(hive, skep, way, "SELECT k, renamed, n, m, added FROM t")
    assert hive.run("SELECT k FROM t WHERE renamed = 'a' AND added IS NULL AND n < 2") == [(1,)]

    # Hive would misread the old files after either of these.
    for column, condition in [("a STRING", "a IS NULL"), ("c INT DEFAULT 42", "c = 42")]:
        skep.run(f"ALTER TABLE t ADD COLUMNS ({column})")
        if way == "directory":
            with pytest.raises(Refused, match="COMPACT 'rebalance'"):
                attach(hive, skep, "t")
            skep.run("ALTER TABLE t COMPACT 'rebalance'")
        query = f"SELECT renamed FROM t WHERE {condition}"
        assert assert_hive_reads(hive, skep, way, query).total() == 2


def test_each_codec(hive, skep):
    skep.run(f"CREATE TABLE t (k INT, v STRING) {stored(hive)}")

    def insert(codec):
        skep.run(f"""
            ALTER TABLE t SET TBLPROPERTIES ('orc.compress'='{codec}');
            INSERT INTO t SELECT n, concat('{codec}', n % 777) FROM {series(12_000)};
            ALTER TABLE t UNSET TBLPROPERTIES ('orc.compress')""")

    for codec in ["NONE", "ZLIB", "SNAPPY", *(["ZSTD", "LZ4"] if hive.major == 4 else [])]:
        insert(codec)
    assert_hive_reads(hive, skep)
    if hive.major == 3:
        insert("ZSTD")
        with pytest.raises(Refused):
            assert_hive_reads(hive, skep)
        assert_hive_reads(hive, skep, "export")


def test_a_table_that_rolls_on_to_a_second_bucket_file(hive, skep):
    skep.run(f"""
        CREATE TABLE t (k INT) {stored(hive)}; INSERT INTO t SELECT n FROM {series(2_200_000)};
        DELETE FROM t WHERE k IN (5, 2150000)""")
    assert list(skep.warehouse.glob("t/delete_delta_*/bucket_00001"))
    query = "SELECT count(*), sum(k) FROM t"
    attach(hive, skep, "t")
    assert hive.run(query) == skep.run(query)


@pytest.mark.parametrize("way", WAYS)
def test_hive_prunes_by_skeps_statistics_and_bloom_filters(hive, skep, way):
    # `k` ascends, so statistics can skip. The other columns are scattered, so only filters can.
    scattered = "(n * 7919 % 30011 * 2)"
    columns = {
        "i INT": scattered,
        "l BIGINT": f"{scattered} * -1000000007",
        "f DOUBLE": f"{scattered} / 8",
        "m DECIMAL(12,3)": f"{scattered} * 0.01",
        "w DECIMAL(30,3)": f"{scattered} * 100",
        "s STRING": f"concat('é', {scattered})",
        "v VARCHAR(9)": f"concat('é', {scattered})",
        "c CHAR(9)": f"concat('é', {scattered})",
        "d DATE": f"date_add(DATE '1900-01-01', CAST({scattered} AS INT))",
        "ts TIMESTAMP": f"CAST(from_unixtime({scattered} * 50000 - 1000000000) AS TIMESTAMP)",
    }
    names = [column.split()[0] for column in columns]
    properties = [
        f"'orc.bloom.filter.columns'='{','.join(names)}'",
        "'orc.bloom.filter.fpp'='0.0001'",
    ]
    properties += ["'orc.row.index.stride'='1000'", "'orc.stripe.size'='1000000'"]
    skep.run(f"""
        CREATE TABLE t (k INT, gap INT, {", ".join(columns)}, filler STRING)
        {stored(hive, *properties)};
        INSERT INTO t SELECT n, if(n = 12345, NULL, 0), {", ".join(columns.values())},
            md5(CAST(n AS STRING)) FROM {series(30_000)};
        DELETE FROM t WHERE k % 1000 = 999""")
    copy = attach(hive, skep, "t", way)
    [wanted] = skep.run(f"SELECT {', '.join(names)} FROM t WHERE k = 23456")
    equalities = [
        f"{name} = {literal(value, column.split()[1])}"
        for name, column, value in zip(names, columns, wanted, strict=True)
    ]
    ranges = ["k BETWEEN 9990 AND 10010", "k < 3", "k >= 29990", "gap IS NULL", "i IN (2, 4, 5)"]
    ranges += ["d <= DATE '1900-01-05'", "m > 600.1", "s < 'é10004'", "f > 7501"]
    ranges += ["ts < CAST('1938-05-01 00:00:00' AS TIMESTAMP)"]
    for conditions in [equalities, ranges]:
        for condition in conditions:
            rows = skep.rows(f"SELECT k FROM t WHERE {condition}")
            assert rows
            assert hive.rows(f"SELECT k FROM t WHERE {condition}") == rows, condition
    for condition in [" AND ".join(equalities), " OR ".join(ranges)]:
        query = f"SELECT * FROM t WHERE {condition}"
        assert_hive_gives(hive, query, skep.rows(query))

    # Hive does skip: it misses damage in the first stripe, unless it has to read every row.
    file = max(copy.rglob("*0000*"), key=lambda path: path.is_file() and path.stat().st_size)
    with file.open("r+b") as damaged:
        stripe = pyorc.Reader(damaged).read_stripe(0)
        damaged.seek(stripe.bytes_offset + stripe.bytes_length * 3 // 4)
        damaged.write(b"\xff" * (stripe.bytes_length // 8))
    for condition in ["k = 23456", "s = 'é30001'", "i = 30001"]:
        query = f"SELECT * FROM t WHERE {condition}"
        assert_hive_gives(hive, query, skep.rows(query))
    with pytest.raises(Refused):
        hive.run("SELECT * FROM t")


def test_rows_lie_in_the_buckets_that_hives_hash_gives(hive, skep):
    # Hive's hash of a binary value takes in whatever else its buffer holds.
    keys = [f"c{at}" for at, name in enumerate(SCALARS, 1) if name != "BINARY"]
    keys += ["c16", "c17", "c18", "c4, c10, c14"]
    skep.run(f"CREATE TABLE t ({TYPED_COLUMNS}) {stored(hive)}; INSERT INTO t {typed_rows()}")
    attach(hive, skep, "t")
    hashes = ", ".join(f"(murmur_hash({key}) & 2147483647) % 4093" for key in keys)
    by_hive = sorted(hive.run(f"SELECT c0, {hashes} FROM t"))
    for at, key in enumerate(keys, 1):
        by_skep = skep.run(f"""
            ALTER TABLE t CLUSTERED BY ({key}) INTO 4093 BUCKETS;
            SELECT c0, ROW__ID.bucketid DIV 65536 % 4096 FROM t ORDER BY c0""")
        assert by_skep == [(row[0], row[at]) for row in by_hive], key


@pytest.mark.hive4
@pytest.mark.parametrize("way", WAYS)
def test_hive_prunes_buckets(hive, skep, way):
    for name, value, keys in [
        ("BIGINT", "n * 3", "3, 300, 2997"),
        ("STRING", "concat('é', n)", "'é1', 'é77'"),
    ]:
        skep.run(f"""
            DROP TABLE IF EXISTS t;
            CREATE TABLE t (k {name}) CLUSTERED BY (k) INTO 16 BUCKETS {stored(hive)};
            INSERT INTO t SELECT {value} FROM {series(1000)}""")
        query = f"SELECT * FROM t WHERE k IN ({keys})"
        rows = assert_hive_reads(hive, skep, way, query)
        assert rows.total() == len(keys.split())
        # Hive does prune: told of other buckets than there are, it looks in the wrong files.
        hive.run("ALTER TABLE t CLUSTERED BY (k) INTO 17 BUCKETS")
        with hive.setting("hive.fetch.task.conversion", "none"):
            assert hive.rows(query) < rows
