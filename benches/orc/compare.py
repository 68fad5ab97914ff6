"""Times Skep's ORC beside ORC C++, Parquet and orc-rust, all with zstd, and checks the answers.

Reads end with the whole table in Arrow, from a file in the page cache. Only Skep's writes are
synced. Each figure is the fastest run, with the first in brackets.
"""

import argparse
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import orc
from tables import TABLES

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
WORK = ROOT / "target" / "orc-bench"

SELECTIVE = {
    "except": "all rows but a scattered 1%",
    "column": "one column",
    "rows": "100 scattered rows of two columns",
    "runs": "100 scattered runs of 512 rows of two columns",
    "row": "one whole row, by position",
    "key": "whole rows, by a value of the first column",
    "tiny:write": "write ten rows, in memory",
    "tiny:read": "open and read them",
}


LINEITEM_ONLY = {
    "year": "three decimals, for one year of l_shipdate",
    "mode": "three columns, for one l_shipmode and l_quantity < 10",
}


class Timing(NamedTuple):
    first: float
    best: float

    def __str__(self) -> str:
        return f"{self.best:.3f} ({self.first:.3f})"


def timed(work: Callable[[], object], runs: int) -> Timing:
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
        del result
    return Timing(seconds[0], min(seconds))


def run(*command: object) -> dict[str, Timing]:
    """The timings that one of the Rust programs prints, by their first word."""
    lines = subprocess.check_output([str(part) for part in command], text=True).splitlines()
    return {name: Timing(float(a), float(b)) for name, a, b in map(str.split, lines)}


def build() -> tuple[Path, Path]:
    cargo = ["cargo", "build", "--release", "--quiet"]
    subprocess.run([*cargo, "--workspace", "--bin=skep-orc-bench"], cwd=ROOT, check=True)
    subprocess.run([*cargo, f"--target-dir={WORK}"], cwd=HERE / "orc-rust", check=True)
    return ROOT / "target/release/skep-orc-bench", WORK / "release/orc-rust-bench"


def compare(name: str, runs: int, skep: Path, orc_rust: Path) -> None:
    table = TABLES[name](WORK, 1).combine_chunks()
    source, ours, cpp, parquet = (
        WORK / f"{name}.{kind}" for kind in ["arrow", "skep.orc", "cpp.orc", "zstd.parquet"]
    )
    with pa.ipc.new_file(source, table.schema) as writer:
        writer.write_table(table)

    own = run(skep, source, ours, runs, "write:1", "write:2", "read:1", "read:2")
    if not orc.read_table(ours).cast(table.schema).equals(table):
        raise SystemExit("ORC C++ reads other rows than Skep was given")
    pa.set_cpu_count(1)
    cpp_write = timed(lambda: orc.write_table(table, cpp, compression="zstd"), runs)
    cpp_read = timed(lambda: orc.read_table(cpp), runs)
    parquet_write = timed(lambda: pq.write_table(table, parquet, compression="zstd"), runs)
    parquet_read = timed(lambda: pq.read_table(parquet, use_threads=False), runs)
    pa.set_cpu_count(2)
    parquet_read_2 = timed(lambda: pq.read_table(parquet), runs)
    rust_read = run(orc_rust, cpp, runs)[str(table.num_rows)]

    print(f"\n{name}: {table.num_rows:,} rows, {table.nbytes / 1e6:,.0f} MB as Arrow\n")
    for engine, write, read, path in [
        ("", "write, s", "read, s", None),
        ("Skep, one thread", own["write:1"], own["read:1"], ours),
        ("Skep, two threads", own["write:2"], own["read:2"], ours),
        ("ORC C++ (it has one thread)", cpp_write, cpp_read, cpp),
        ("Parquet, one thread", parquet_write, parquet_read, parquet),
        ("Parquet, two threads", "", parquet_read_2, parquet),
        ("orc-rust, on the C++ file", "", rust_read, cpp),
        ("Skep, on the C++ file", "", run(skep, source, cpp, runs, "read")["read"], cpp),
    ]:
        size = f"{path.stat().st_size / 1e6:.1f}" if path else "MB"
        print(f"{engine:28}{write!s:>17}{read!s:>17}{size:>8}")
    for verb, peer in [("write", cpp_write), ("read", cpp_read)]:
        one, two = own[f"{verb}:1"].best, own[f"{verb}:2"].best
        print(f"Skep {verb}s {peer.best / one:.1f}x ORC C++; two threads give {one / two:.2f}x one")

    print("\nSkep alone, one thread, ms\n")
    workloads = SELECTIVE | (LINEITEM_ONLY if name == "lineitem" else {})
    for workload, (first, best) in run(skep, source, ours, runs, *workloads).items():
        print(f"{workloads[workload]:56}{best * 1e3:10.3f} ({first * 1e3:.3f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=TABLES, action="append", help="default: all of them")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    programs = build()
    for name in options.table or TABLES:
        compare(name, options.runs, *programs)


if __name__ == "__main__":
    main()
