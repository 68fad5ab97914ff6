"""The same random statements run in Hive and in Skep. Both give the same rows, and each reads the
other's directory. SKEP_HIVE_SEEDS=100-120 runs other seeds than the usual two."""

import os

import pytest
from exchange import ACID, assert_hive_gives, attach, stored
from workload import Workload

FIRST, LAST = map(int, os.environ.get("SKEP_HIVE_SEEDS", "1-2").split("-"))
# The compaction that ends each round.
ROUNDS = [None, "minor", "major"]


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_both_give_the_same_rows_and_read_each_others_files(hive, skep, seed):
    # Hive 3.1 fails on a delete that touches only some bucket files of a partition.
    workload = Workload(seed, is_partitioned=hive.major == 4 and seed % 4 < 2)
    own = hive.database
    hive.run(f"{workload.create()} {ACID}")
    skep.run(f"{workload.create()} {stored(hive)}")
    for kind in ROUNDS:
        script = [workload.insert()] + [workload.change() for _ in range(3)]
        print(*script, sep=";\n")
        # One process of Skep's runs them all, so that its small commits share files.
        skep.run(";".join(script))
        query = workload.query()
        # Hive's vectorized expressions have faults, such as 0 for coalesce of a rounded decimal.
        with hive.setting("hive.vectorized.execution.enabled", "false"):
            hive.run(";\n".join(script))
            assert skep.rows(query) == hive.rows(query), query
        if kind:
            skep.run(f"ALTER TABLE t COMPACT '{kind}'")
        # Hive 3.1 cannot read its own minor compaction of a table without buckets.
        if kind == "major" or (kind and (hive.major == 4 or workload.is_bucketed)):
            hive.compact(workload.unit(), kind)
            hive.clean()
        rows = hive.rows("SELECT * FROM t")
        # No file may have the newest column yet, so Hive's DDL tells of it.
        imported = f"{hive.ddl('t')}; IMPORT TABLE t FROM '{hive.location('t')}'; SELECT * FROM t"
        assert skep.rows(f"CREATE DATABASE after_{kind}; USE after_{kind}; {imported}") == rows
        assert skep.rows("SELECT * FROM t") == rows

        hive.use_new_database()
        attach(hive, skep, "t", workload.random.choice(["directory", "directory", "export"]))
        assert hive.rows("SELECT * FROM t") == rows
        query = f"SELECT * FROM t WHERE {workload.condition()}"
        assert_hive_gives(hive, query, skep.rows(query))
        hive.use(own)
    assert rows
