"""The steps of docs/hive.md, from Hive's own DDL, write ids and exports."""

import re

import pytest
from engines import ROOT, Refused
from exchange import ACID, LAYOUTS, TYPED_COLUMNS, WRITES, typed_rows


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_a_table_made_from_hives_ddl_is_filled_and_its_source_is_left_alone(hive, skep):
    hive.run(f"""
        CREATE TABLE t ({TYPED_COLUMNS}) COMMENT 'it\\'s all'
        PARTITIONED BY (p STRING COMMENT 'key') CLUSTERED BY (c0) INTO 2 BUCKETS
        STORED AS ORC TBLPROPERTIES ('transactional'='true', 'orc.compress'='SNAPPY');
        INSERT INTO t PARTITION (p='01') {typed_rows()};
        DELETE FROM t WHERE c0 = 2""")
    source = hive.location("t")
    before, rows = contents(source), hive.rows("SELECT * FROM t")
    skep.run(f"{hive.ddl('t')}; IMPORT TABLE t FROM 'file:{source}'")
    assert "left out the LOCATION" in skep.notes
    assert skep.rows("SELECT * FROM t") == rows
    definition = "\n".join(line for (line,) in skep.run("SHOW CREATE TABLE t"))
    for kept in ["all", "PARTITIONED BY (p string COMMENT 'key')", "(c0) INTO 2 BUCKETS", "SNAPPY"]:
        assert kept in definition
    assert "transient_lastDdlTime" not in definition

    skep.run("DELETE FROM t; ALTER TABLE t COMPACT 'major'; VACUUM t RETAIN 0 HOURS; DROP TABLE t")
    assert contents(source) == before


def test_a_missing_table_is_made_with_the_partitions_that_are_found(hive, skep):
    hive.run(f"CREATE TABLE t {LAYOUTS['divided']} {ACID};\n{WRITES[0]};\n{WRITES[2]}")
    skep.run(f"IMPORT TABLE t FROM '{hive.location('t')}'")
    assert "took every write for committed" in skep.notes
    assert skep.rows("SELECT * FROM t") == hive.rows("SELECT * FROM t")
    assert skep.run("SHOW PARTITIONS t") == hive.run("SHOW PARTITIONS t")
    with pytest.raises(Refused, match="give one table's own directory"):
        skep.run(f"IMPORT TABLE u FROM '{hive.location('t').parent}'")


def test_an_empty_table_and_one_whose_column_was_renamed(hive, skep):
    hive.run(f"CREATE TABLE t (k INT, v STRING, z TIMESTAMP WITH LOCAL TIME ZONE) {ACID}")
    script = f"{hive.ddl('t')}; IMPORT TABLE t FROM '{hive.location('t')}'; SELECT * FROM t"
    assert skep.run(script) == []

    hive.run(f"""
        CREATE TABLE u (k INT, v STRING) {ACID};
        INSERT INTO u VALUES (1, 'old');
        ALTER TABLE u SET TBLPROPERTIES ('orc.force.positional.evolution'='true');
        ALTER TABLE u CHANGE COLUMN v was_v STRING;
        ALTER TABLE u ADD COLUMNS (v STRING)""")
    statement = f"IMPORT TABLE u FROM '{hive.location('u')}'"
    with pytest.raises(Refused, match="BY POSITION"):
        skep.run(f"{hive.ddl('u')}; {statement}")
    assert skep.run(f"{statement} BY POSITION; SELECT * FROM u") == hive.run("SELECT * FROM u")


def test_the_guides_queries_give_the_write_id_list(hive, skep):
    hive.run(f"CREATE TABLE t {LAYOUTS['flat']} {ACID};\n{WRITES[0]}")
    hive.abort(WRITES[1])
    hive.run(WRITES[3])
    hive.abort(WRITES[2])
    guide = (ROOT / "docs/hive.md").read_text()
    guide = guide.replace("'sales'", f"'{hive.database}'").replace("'orders'", "'t'")
    queries = re.findall(r"^SELECT (?:NWI_NEXT|T2W_WRITEID).*?(?=;)", guide, re.M | re.S)
    [last], opened, aborted = (hive.ask("derby", query) for query in queries)
    assert (last, opened, aborted) == ("4", [], ["2", "4"])
    write_ids = f"t:{last}::{','.join(opened)}:{','.join(aborted)}"
    skep.run(f"IMPORT TABLE t FROM '{hive.location('t')}' WRITE IDS '{write_ids}'")
    assert skep.rows("SELECT * FROM t") == hive.rows("SELECT * FROM t")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_hive_exports_is_imported(hive, skep, tmp_path, layout):
    hive.run(f"CREATE TABLE t {LAYOUTS[layout]} {ACID};\n{WRITES[0]};\n{WRITES[3]}")
    hive.abort(WRITES[1])
    hive.run(f"EXPORT TABLE t TO '{tmp_path}/export'")
    skep.run(f"{hive.ddl('t')}; IMPORT TABLE t FROM '{tmp_path}/export'")
    assert "took every write" not in skep.notes
    assert skep.rows("SELECT * FROM t") == hive.rows("SELECT * FROM t")
