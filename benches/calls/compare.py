"""What Python adds to a call: python benches/calls/compare.py target/release/examples/calls

It needs pyarrow, a release build of the package, and
cargo build --release -p skep-python --example calls
"""

import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import skep

START = """
import sys, time
start = time.perf_counter()
import skep
db = skep.connect(sys.argv[1])
print(time.perf_counter() - start)
"""


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main(program: str) -> None:
    rust = dict(line.split() for line in output(program).splitlines())
    db = skep.connect(":memory:")
    db.sql(Path(__file__).with_name("setup.sql").read_text())
    keyed, log = db.table("keyed"), db.table("log")
    rows = keyed.to_arrow()
    calls = {
        "scan": lambda: keyed.scan(None, "id = ?", [1]).to_arrow(),
        "sql": lambda: db.sql("SELECT * FROM keyed WHERE id = ?", [1]).to_arrow(),
        "insert": lambda: log.insert(rows),
        "upsert": lambda: keyed.upsert(rows),
    }
    print("| Median, µs | Rust | Python | Added |\n|---|--:|--:|--:|")
    for name, call in calls.items():
        own, base = statistics.median(timeit.repeat(call, number=1, repeat=1000)), float(rust[name])
        print(f"| {name} | {base:.0f} | {own * 1e6:.0f} | {own * 1e6 - base:.0f} |")
    with tempfile.TemporaryDirectory() as path:
        first, *later = (float(output(sys.executable, "-c", START, path)) * 1e3 for _ in range(8))
    print(f"\nImport and connect: {statistics.median(later):.0f} ms; {first:.0f} ms when it is new")


if __name__ == "__main__":
    main(sys.argv[1])
