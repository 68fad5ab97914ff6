"""Races Skep against its peers: python3 benches/race

It installs the peers and this checkout in virtual environments, generates the data, checks every
answer and prints the ratios. It needs Linux, for the memory figures.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import venv
from collections.abc import Callable, Collection
from pathlib import Path

from plan import COURSES, ENTRANTS, ROWS
from report import Figures, report

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := [name for name in chosen if name not in choices]:
            raise argparse.ArgumentTypeError(f"`{unknown[0]}` is not one of {', '.join(choices)}")
        return [name for name in choices if name in chosen]

    return parse


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="race", description=__doc__)
    add = parser.add_argument
    add("--tables", type=some_of(COURSES), default=list(COURSES), help=", ".join(COURSES))
    add("--engines", type=some_of(ENTRANTS), default=list(ENTRANTS), help=", ".join(ENTRANTS))
    add("--rows", type=some_of(ROWS), default=list(ROWS), help=", ".join(ROWS))
    add("--scale", type=float, default=1, help="multiplies the rows of each table")
    add("--repeats", type=int, default=2, choices=range(1, 100), metavar="N", help="warm runs")
    add("--work", type=Path, default=CHECKOUT / "target/race", help="where everything is kept")
    add("--skep", default=CHECKOUT / "python", help="a wheel to race instead of this checkout")
    add("--no-install", action="store_true", help="race the Skep that an earlier run installed")
    add("--report", action="store_true", help="run nothing; print each engine's latest figures")
    add("--publish", action="store_true", help="write docs/race.md and docs/race.svg")
    return parser.parse_args()


def run(*command: object) -> None:
    # Only the tables go to standard output.
    if status := subprocess.run([str(part) for part in command], stdout=sys.stderr).returncode:
        sys.exit(f"{' '.join(map(str, command))} failed with status {status}")


def environment(work: Path, requirements: str) -> Path:
    """The interpreter of an environment that has these requirements."""
    wanted, home = (HERE / f"{requirements}.txt").read_text(), work / requirements
    python, installed = home / "bin/python", home / "installed.txt"
    if not installed.exists() or installed.read_text() != wanted:
        venv.create(home, with_pip=True, clear=True)
        run(python, "-m", "pip", "install", "--quiet", "-r", HERE / f"{requirements}.txt")
        installed.write_text(wanted)
    return python


def race(options: argparse.Namespace, work: Path, table: str, data: Path) -> None:
    python = environment(work, "requirements")
    if not (data / "answers.json").exists():
        data.mkdir(parents=True, exist_ok=True)
        run(python, HERE / "answers.py", table, options.scale, data)

    def heat(engine: str, row: str) -> None:
        after = ROWS[row].after
        if after and not (data / engine / after).exists():
            heat(engine, after)
        own = environment(work, "requirements-ducklake") if engine == "ducklake" else python
        print(f"{table}, {engine}: {row}", file=sys.stderr)
        run(own, HERE / "heat.py", table, engine, row, data, options.repeats)

    for row in options.rows:
        for engine in options.engines:
            if row not in ENTRANTS[engine].lacks:
                heat(engine, row)


def saved_figures(options: argparse.Namespace, data: Path) -> Figures:
    figures: Figures = {engine: {} for engine in options.engines}
    for engine, rows in figures.items():
        for row in options.rows:
            if (saved := data / engine / f"{row}.json").exists():
                rows[row] = json.loads(saved.read_text())
    return figures


def main() -> None:
    options = arguments()
    work = options.work.resolve()
    python = environment(work, "requirements")
    os.environ["PATH"] = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["PYTHONPATH"] = str(HERE.parent)
    races_skep = any(name.startswith("skep") for name in options.engines)
    if races_skep and not (options.no_install or options.report):
        run(python, "-m", "pip", "install", "--force-reinstall", "--no-deps", options.skep)
    figures = {}
    for table in options.tables:
        data = work / f"{table}-{options.scale:g}"
        if not options.report:
            race(options, work, table, data)
        figures[table] = saved_figures(options, data)
    page = report(figures)
    print(page)
    if options.publish:
        (CHECKOUT / "docs/race.md").write_text(f"{page}\n")
        (work / "figures.json").write_text(json.dumps(figures))
        run(python, HERE / "chart.py", work / "figures.json", CHECKOUT / "docs/race.svg")


if __name__ == "__main__":
    main()
