"""Runs one row for one engine, in a process of its own, and writes its figures as JSON."""

from __future__ import annotations

import json
import os
import re
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import plan
import pyarrow as pa
from digest import digest, read
from engines import ENGINES, Engine

T = TypeVar("T")


def resident_mb(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


class Heat:
    def __init__(self, table: str, engine: str, row: str, data: Path, repeats: int) -> None:
        self.course, self.engine, self.row = plan.COURSES[table], engine, row
        self.data, self.home, self.repeats = data, data / engine, repeats
        self.answers = json.loads((data / "answers.json").read_text())
        self.seconds: list[float] = []
        self.figures: dict[str, Any] = {}

    @contextmanager
    def table(self) -> Iterator[Engine]:
        """A fresh copy of the table that the row starts from, always at one path."""
        live, after = self.home / "live", plan.ROWS[self.row].after
        shutil.rmtree(live, ignore_errors=True)
        if after:
            shutil.copytree(self.home / after, live)
        else:
            live.mkdir(parents=True)
        os.sync()
        engine = ENGINES[self.engine](live, self.course)
        if after:
            engine.open()
        yield engine
        self.figures["version"] = engine.version()
        engine.close()

    def timed(self, work: Callable[[], T]) -> T:
        """Times ``work``. Of the first run, it also takes how far resident memory rose."""
        first = not self.seconds
        if first:
            Path("/proc/self/clear_refs").write_text("5")
            before = resident_mb("VmRSS")
        start = time.perf_counter()
        outcome = work()
        self.seconds.append(time.perf_counter() - start)
        if first:
            self.figures["memory_mb"] = resident_mb("VmHWM") - before
        return outcome

    def check(self, rows: pa.Table, expected: object) -> None:
        """A wrong answer from Skep ends the race. A peer's time still counts, and is marked."""
        if (found := digest(rows)) != expected:
            if self.engine.startswith("skep"):
                sys.exit(f"{self.engine} is wrong in {self.row}: {found}, not {expected}")
            self.figures["wrong"] = True

    def reads(self, work: Callable[[], pa.Table], answer: str, runs: int) -> None:
        for _ in range(runs):
            self.check(self.timed(work), self.answers[answer])

    def changes(self, work: Callable[[Engine], None], answer: str) -> None:
        """Times a change of a fresh table each time, and checks the table that is kept."""
        for run in range(self.repeats + 1):
            with self.table() as engine:
                self.timed(partial(work, engine))
                if run == self.repeats:
                    self.check(engine.read(), self.answers[answer])

    def commit_all(self, engine: Engine, run: Callable[[Callable[[], None]], None]) -> None:
        rows = read(self.data, "commits")
        batches = [rows.take(list(range(at, at + 10))) for at in range(0, len(rows), 10)]
        engine.create(rows.slice(0, 0))
        for batch in batches:
            run(partial(engine.append, batch))

    def run(self) -> None:
        match self.row:
            case "load":
                rows = read(self.data, "load")
                self.changes(lambda engine: engine.create(rows), "load")
            case "merge-large":
                rows = read(self.data, "merge-large")
                self.changes(lambda engine: engine.merge(rows), "merge-large")
            case "delete":
                self.changes(lambda engine: engine.delete(), "delete")
            case "compact":
                self.changes(lambda engine: engine.compact(), "delete")
            case _:
                with self.table() as engine:
                    self.run_on(engine)

    def run_on(self, engine: Engine) -> None:
        match self.row:
            case "scan":
                self.reads(engine.read, "load", self.repeats + 1)
            case "scan-changed":
                self.reads(engine.read, "delete", self.repeats + 1)
            case "filter":
                some = partial(engine.read, self.course.filter_columns, self.course.filter)
                self.reads(some, "filter", 3 * self.repeats + 1)
            case "lookup":
                for lookup, expected in self.answers["lookup"]:
                    self.check(self.timed(partial(engine.read, None, lookup)), expected)
            case "merge-small":
                for number in range(plan.SMALL_MERGES):
                    self.timed(partial(engine.merge, read(self.data, f"merge-small-{number}")))
                self.check(engine.read(), self.answers["merge-small"])
            case "commit":
                self.commit_all(engine, self.timed)
                self.check(engine.read(), self.answers["commit"])
            case "scan-commits":
                self.commit_all(engine, lambda append: append())
                self.reads(engine.read, "commit", 3 * self.repeats + 1)

    def finish(self) -> None:
        live, (first, *later) = self.home / "live", self.seconds
        warm = statistics.mean(self.seconds) if self.row == "commit" else statistics.median(later)
        size = sum(file.stat().st_size for file in live.rglob("*") if file.is_file())
        self.figures |= {"first": first, "warm": warm, "disk_mb": size / 1e6}
        if plan.ROWS[self.row].keeps_table:
            shutil.rmtree(self.home / self.row, ignore_errors=True)
            live.rename(self.home / self.row)
        else:
            shutil.rmtree(live)
        (self.home / f"{self.row}.json").write_text(json.dumps(self.figures))


if __name__ == "__main__":
    table, engine, row, data, repeats = sys.argv[1:]
    heat = Heat(table, engine, row, Path(data), int(repeats))
    heat.run()
    heat.finish()
