"""Times `CREATE TABLE … AS SELECT * FROM read_csv(…)` in Skep and in DuckDB, side by side.

Each load is a process of its own, with default settings, that ends with the table on disk.
DuckDB's time leaves out the start of Python. Both tables must give the same answer.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

CHECK = (
    "SELECT count(*), sum(l_orderkey), sum(length(l_comment)), max(l_shipdate), "
    "sum(CAST(round(l_extendedprice * 100) AS BIGINT)) FROM t"
)
DUCKDB = """
import sys, time, duckdb
start = time.perf_counter()
with duckdb.connect(sys.argv[1]) as db:
    rows = db.execute(sys.argv[2]).fetchall()
print(time.perf_counter() - start)
print(*rows[0], sep=",")
"""


class Load(NamedTuple):
    seconds: float
    peak_mb: float
    disk_mb: float
    answer: str


def run(*command: str | Path) -> tuple[list[str], float]:
    """The lines that a command prints, and its peak memory in MB."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        lines = process.stdout.read().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return lines, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def disk_mb(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6


def load_skep(skep: Path, statement: str, directory: Path) -> Load:
    start = time.perf_counter()
    _, peak_mb = run(skep, "-w", directory, "-e", statement)
    seconds = time.perf_counter() - start
    lines, _ = run(skep, "-w", directory, "--format", "csv", "-e", CHECK)
    return Load(seconds, peak_mb, disk_mb(directory), lines[-1])


def load_duckdb(statement: str, directory: Path) -> Load:
    duckdb = (sys.executable, "-c", DUCKDB, str(directory / "t.duckdb"))
    timing, peak_mb = run(*duckdb, statement)
    lines, _ = run(*duckdb, CHECK)
    return Load(float(timing[-2]), peak_mb, disk_mb(directory), lines[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("skep", type=Path, help="the shell, built for release")
    parser.add_argument("csv", type=Path, help="TPC-H lineitem")
    parser.add_argument("--runs", type=int, default=3, help="the fastest is reported")
    arguments = parser.parse_args()
    path = str(arguments.csv).replace("'", "''")
    statement = f"CREATE TABLE t AS SELECT * FROM read_csv('{path}')"

    loads: dict[str, list[Load]] = {"Skep": [], "DuckDB": []}
    for _ in range(arguments.runs):
        with (
            tempfile.TemporaryDirectory() as ours,
            tempfile.TemporaryDirectory() as theirs,
        ):
            loads["Skep"].append(load_skep(arguments.skep, statement, Path(ours)))
            loads["DuckDB"].append(load_duckdb(statement, Path(theirs)))
    answers = {load.answer for runs in loads.values() for load in runs}
    if len(answers) > 1:
        sys.exit(f"the answers differ: {answers}")

    print(f"{arguments.csv.stat().st_size / 1e6:.0f} MB of text, {os.cpu_count()} cores\n")
    print("| | Load, s | Peak memory, MB | On disk, MB |\n|---|--:|--:|--:|")
    for name, runs in loads.items():
        best = min(runs)
        print(f"| {name} | {best.seconds:.2f} | {best.peak_mb:.0f} | {best.disk_mb:.0f} |")


if __name__ == "__main__":
    main()
