"""The same random statements run in Hive and in Skep. Both give the same rows, and each reads the
other's directory. SKEP_HIVE_SEEDS=100-120 runs other seeds than the usual two."""

import os

import pytest
from exchange import ACID, assert_hive_gives, assert_skep_reads, attach, stored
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
        hive.run(";\n".join(script))
        if kind:
            skep.run(f"ALTER TABLE t COMPACT '{kind}'")
            hive.compact(workload.unit(), kind)
            hive.clean()
        rows = assert_skep_reads(skep, hive, "t")
        assert skep.rows("SELECT * FROM t") == rows
        query = workload.query()
        answer = hive.rows(query)
        assert skep.rows(query) == answer, query

        hive.use_new_database()
        attach(hive, skep, "t", workload.random.choice(["directory", "directory", "export"]))
        assert hive.rows("SELECT * FROM t") == rows
        assert_hive_gives(hive, query, answer)
        hive.use(own)
    assert rows
