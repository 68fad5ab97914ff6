"""Times every feature of Skep at three sizes, beside DuckDB where it has the feature."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cases import CASES, Case
from fixture import Fixture, Step, digest

START = """
import time
start = time.perf_counter()
import {0}
{0}.connect({1!r})
print(time.perf_counter() - start)
"""
MOST_RUNS = 9
ENOUGH_SECONDS = 0.2


def measure(fixture: Fixture, engine: str, case: Case, step: Step) -> tuple[float, object]:
    """The median time of `step` in ms, and what the case checks."""
    seconds: list[float] = []
    began = time.perf_counter()
    while not seconds or (
        len(seconds) < MOST_RUNS and time.perf_counter() - began < ENOUGH_SECONDS
    ):
        fixture.reset(engine)
        fixture.run(engine, case.before[engine])
        start = time.perf_counter()
        result = fixture.run(engine, step)
        seconds.append(time.perf_counter() - start)
    if case.check[engine]:
        result = fixture.run(engine, case.check[engine])
    return statistics.median(seconds) * 1e3, digest(result)


def compare(fixture: Fixture, case: Case) -> tuple[float, float | None]:
    for name in case.needs:
        getattr(fixture, name)
    own_ms, own = measure(fixture, "skep", case, case.step["skep"])
    if case.step["duckdb"]:
        peer_ms, expected = measure(fixture, "duckdb", case, case.step["duckdb"])
    else:
        peer_ms, expected = None, digest(fixture.run("duckdb", case.check["duckdb"]))
    if own != expected:
        sys.exit(f"{case.name}, {fixture.rows} rows: Skep gives {own}, and DuckDB {expected}")
    return own_ms, peer_ms


def shown(ms: float | None) -> str:
    return "" if ms is None else f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}"


def start_ms(module: str, path: Path) -> float:
    command = [sys.executable, "-c", START.format(module, str(path))]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(5)) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shell", type=Path, help="a release build of the shell")
    parser.add_argument("--rows", type=int, default=2_000_000, help="the largest size")
    parser.add_argument("--only", default="", help="a regular expression for the names of cases")
    options = parser.parse_args()
    print(f"| ms | 10 rows | DuckDB | {options.rows:,} rows | DuckDB | Ratio | Growth |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        sizes = (10, options.rows // 10, options.rows)
        fixtures = [
            Fixture(Path(scratch, str(n)), rows, options.shell) for n, rows in enumerate(sizes)
        ]
        for case in CASES:
            if re.search(options.only, case.name):
                small, (tenth, _), (own, peer) = (compare(fixture, case) for fixture in fixtures)
                ratio = f"{peer / own:.2f}x{' **loss**' * (peer < own)}" if peer else ""
                cells = [case.name, *map(shown, (*small, own, peer)), ratio, f"{own / tenth:.1f}x"]
                print("|", " | ".join(cells), "|", flush=True)
        for fixture in fixtures:
            fixture.close()
        if re.search(options.only, name := "Python: import and connect"):
            times = (
                shown(start_ms(module, Path(scratch, module))) for module in ("skep", "duckdb")
            )
            print(f"| {name} |", " | ".join(times), "| | | | |")


if __name__ == "__main__":
    main()
