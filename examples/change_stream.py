"""Keeps a table in step with a change stream: python change_stream.py [WAREHOUSE]

The stream is as messy as real ones. Events come late and twice, keys are deleted, and a new column
appears halfway. Two processes apply it at once, with no locks and no retry code, while a third
reads the table with Polars.

Three things make the result exact:

- `sequence_by` lets the newest event of a key win, whichever process writes first.
- `app_id` and `app_version` make each batch count once, so a writer can restart from any point.
- A delete is stored as a row with `op = 'd'` until no older event can still arrive. Had the row
  gone at once, a late update would find nothing to lose against, and would bring the key back.
  (When each key's events are in order from batch to batch, `delete_when="op = 'd'"` is enough.)
"""

from __future__ import annotations

import multiprocessing
import random
import sys
import tempfile
from multiprocessing.synchronize import Event
from typing import Any

import polars as pl

import skep

EVENTS = 2000
ACCOUNTS = 200
BATCH_ROWS = 50
WRITERS = 2


def source_log() -> list[dict[str, Any]]:
    """What happened in the source database, in order. Each event has the whole row."""
    draw = random.Random(7)
    log = []
    for lsn in range(EVENTS):
        op = "d" if draw.random() < 0.15 else "u"
        event = {
            "id": draw.randrange(ACCOUNTS),
            "lsn": lsn,
            "op": op,
            "cents": draw.randrange(9999),
        }
        if lsn >= EVENTS // 2:
            event["tier"] = draw.choice(["basic", "gold"])
        log.append(event)
    return log


def delivered() -> list[pl.DataFrame]:
    """The log as it arrives: a tenth of it twice, and any event up to six batches late."""
    draw, log = random.Random(8), source_log()
    events = log + draw.sample(log, EVENTS // 10)
    events.sort(key=lambda event: event["lsn"] + draw.randrange(6 * BATCH_ROWS))
    return [pl.DataFrame(events[at : at + BATCH_ROWS]) for at in range(0, len(events), BATCH_ROWS)]


def write(path: str, writer: int) -> None:
    mine = list(enumerate(delivered()[writer::WRITERS]))
    with skep.connect(path) as db:
        accounts = db.table("accounts")
        # Halfway, it starts over, as it might after a crash.
        results = [
            accounts.upsert(
                batch,
                sequence_by="lsn",
                schema_mode="merge",
                app_id=f"writer-{writer}",
                app_version=number,
            )
            for number, batch in mine[: len(mine) // 2] + mine
        ]
    skipped = sum(result.skipped for result in results)
    print(f"Writer {writer} applied {len(results) - skipped} batches and skipped {skipped}")


def read(path: str, finished: Event) -> None:
    looks = 0
    with skep.connect(path, read_only=True) as db:
        while not (finished.wait(0.01) and looks):
            live = db.table("accounts").to_polars(lazy=True).filter(pl.col("op") == "u")
            rows, keys = live.select(pl.len(), pl.col("id").n_unique()).collect().row(0)
            assert rows == keys, "a key showed twice"
            looks += 1
    print(f"The reader looked {looks} times, and never saw a key twice")


def main(path: str) -> None:
    with skep.connect(path) as db:
        columns = {"id": "bigint", "lsn": "bigint", "op": "string", "cents": "bigint"}
        accounts = db.create_table("accounts", columns, primary_key="id")

        # Polars does not survive a fork.
        processes = multiprocessing.get_context("spawn")
        finished = processes.Event()
        reader = processes.Process(target=read, args=(path, finished))
        writers = [processes.Process(target=write, args=(path, n)) for n in range(WRITERS)]
        for process in [reader, *writers]:
            process.start()
        for process in writers:
            process.join()
        finished.set()
        reader.join()
        assert all(process.exitcode == 0 for process in [reader, *writers])

        # The stream has ended, so nothing older than the deletes can come.
        accounts.delete("op = 'd'")

        newest = {event["id"]: {"tier": None, **event} for event in source_log()}
        expected = {key: event for key, event in newest.items() if event["op"] == "u"}
        assert {row["id"]: row for row in accounts.to_dicts()} == expected
        print(f"The table matches the source: {len(expected)} accounts")
        print(db.sql("SELECT tier, count(*) AS accounts FROM accounts GROUP BY tier ORDER BY tier"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else scratch)
