"""Loads, updates, scans and compacts TPC-H lineitem in Hive 4 and Skep, by the same statements."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from engines import ROOT, Hive, Row, Skep

COLUMNS = """
    l_orderkey BIGINT, l_partkey BIGINT, l_suppkey BIGINT, l_linenumber INT,
    l_quantity DECIMAL(15,2), l_extendedprice DECIMAL(15,2), l_discount DECIMAL(15,2),
    l_tax DECIMAL(15,2), l_returnflag STRING, l_linestatus STRING, l_shipdate DATE,
    l_commitdate DATE, l_receiptdate DATE, l_shipinstruct STRING, l_shipmode STRING,
    l_comment STRING"""
SCAN = """
    SELECT l_returnflag, l_linestatus, count(*), sum(l_quantity), sum(l_extendedprice),
        sum(l_extendedprice * (1 - l_discount)), max(l_comment)
    FROM t WHERE l_shipdate <= DATE '1998-09-02' GROUP BY l_returnflag, l_linestatus"""
COMPACT = "ALTER TABLE t COMPACT 'major'"
STEPS = {
    "Load from Parquet": "INSERT INTO t SELECT * FROM source",
    "Update a scattered 1%": "UPDATE t SET l_quantity = l_quantity + 1 WHERE l_partkey % 100 = 7",
    "Scan and aggregate, with deletes": SCAN,
    "Major compaction": COMPACT,
    "The same scan, compacted": SCAN,
}
WARM_UP_SCALE = 0.05

# Hive gets the memory and the compilers that a server would.
JVM = ["-Xms6g", "-Xmx6g", "-XX:+UseParallelGC"]
HIVE_SETTINGS = {"hive.tez.container.size": "4096", "tez.runtime.io.sort.mb": "100"}


def lineitem(scale: float) -> Path:
    """A directory that holds the table as Parquet."""
    directory = ROOT / f"target/hive/tpch-{scale}"
    if not directory.exists():
        command = ["tpchgen-cli", "parquet", f"--scale-factor={scale}", "--tables=lineitem"]
        subprocess.run([*command, f"--output-dir={directory}"], check=True)
    return directory


def one_round(run: Callable[[str], list[Row]], source: Path) -> tuple[list[float], list[set[Row]]]:
    """The seconds that each step took, and its rows."""
    run(f"""
        CREATE EXTERNAL TABLE source ({COLUMNS}) STORED AS PARQUET LOCATION '{source}';
        CREATE TABLE t ({COLUMNS}) STORED AS ORC TBLPROPERTIES
            ('transactional'='true', 'orc.compress'='ZSTD', 'no_auto_compaction'='true')""")
    seconds, answers = [], []
    for statement in STEPS.values():
        start = time.perf_counter()
        answers.append(set(run(statement)))
        seconds.append(time.perf_counter() - start)
    run("DROP TABLE t;\nDROP TABLE source")
    return seconds, answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=0.5, help="of TPC-H (default 0.5)")
    parser.add_argument("--rounds", type=int, default=1, help="to take the median of (default 1)")
    arguments = parser.parse_args()
    sources = [lineitem(WARM_UP_SCALE)] + [lineitem(arguments.scale)] * arguments.rounds

    with tempfile.TemporaryDirectory(dir=ROOT / "target/hive") as scratch:
        hive = Hive(4, Path(scratch) / "hive", JVM, HIVE_SETTINGS)

        def run_in_hive(script: str) -> list[Row]:
            if script != COMPACT:
                return hive.run(script)
            hive.compact("t", "major")
            return []

        try:
            in_hive = [one_round(run_in_hive, source) for source in sources][1:]
        finally:
            hive.close()
        skep = Skep(Path(scratch) / "skep")
        on_all = [one_round(skep.run, source) for source in sources][1:]
        # Hive's local mode runs one task at a time, so the like of it is Skep on one core.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        on_one = [one_round(skep.run, source) for source in sources][1:]

    expected = in_hive[0][1]
    for _, answers in in_hive + on_one + on_all:
        if answers != expected:
            raise SystemExit(f"the answers differ:\n{expected}\n{answers}")
    print("| | Hive, s | Skep on one core, s | Ratio | Skep on all cores, s |")
    print("|---|--:|--:|--:|--:|")
    for at, step in enumerate(STEPS):
        theirs, one, every = (
            statistics.median(seconds[at] for seconds, _ in rounds)
            for rounds in [in_hive, on_one, on_all]
        )
        print(f"| {step} | {theirs:.1f} | {one:.2f} | {theirs / one:.0f}x | {every:.2f} |")


if __name__ == "__main__":
    main()
