"""The tables that the benchmarks write and read. Each is the same on every run."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


class Draws:
    """Seeded columns of one length."""

    def __init__(self, rows: int, seed: int) -> None:
        self.rows, self.rng = rows, np.random.default_rng(seed)

    def nulls(self, share: float) -> np.ndarray:
        return self.rng.random(self.rows) < share

    def text(self, alphabet: bytes, lengths: np.ndarray) -> pa.Array:
        letters = self.rng.choice(np.frombuffer(alphabet, np.uint8), lengths.sum())
        ends = offsets(lengths).buffers()[1]
        return pa.StringArray.from_buffers(len(lengths), ends, pa.py_buffer(letters))

    def words(self, distinct: int, count: int | None = None) -> pa.Array:
        """A few of them are far more common than the rest."""
        vocabulary = self.text(b"abcdefghijklmnopqrstuvwxyz", self.rng.integers(3, 12, distinct))
        return vocabulary.take(self.rng.zipf(1.2, count or self.rows) % distinct)


def offsets(lengths: np.ndarray) -> pa.Array:
    return pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int32())


def lineitem(directory: Path, scale: float) -> pa.Table:
    """TPC-H's largest table."""
    path = directory / "lineitem.parquet"
    if not path.exists():
        generate = ["tpchgen-cli", "parquet", "-s", str(scale), "--tables=lineitem"]
        subprocess.run([*generate, f"--output-dir={directory}"], check=True)
    table = pq.read_table(path)
    types = [pa.string() if kind == pa.string_view() else kind for kind in table.schema.types]
    return table.cast(pa.schema(zip(table.column_names, types, strict=True)))


def events(_: Path, scale: float) -> pa.Table:
    """A click stream, with what lineitem lacks: nulls, floats, skew, random text and nesting."""
    rows = round(2_000_000 * scale)
    draws = Draws(rows, 1)
    rng, nulls, words = draws.rng, draws.nulls, draws.words
    micros = 1_700_000_000_000_000 + rng.integers(0, 50_000, rows).cumsum()
    tag_counts = rng.integers(0, 4, rows)
    path = [words(50), words(5000), pa.array(rng.integers(0, 10**6, rows)).cast("utf8")]
    place = [pa.array(rng.uniform(-90, 90, rows), pa.float32()), words(200)]
    statuses = np.array([200, 304, 404, 500], "i4")
    return pa.table(
        {
            "id": np.arange(rows),
            "visitor": rng.integers(0, 2**62, rows),
            "seen": pa.array(micros, pa.timestamp("us")),
            "status": rng.choice(statuses, rows, p=[0.9, 0.06, 0.03, 0.01]),
            "sent": pa.array(rng.lognormal(7, 2, rows).astype("i8"), mask=nulls(0.1)),
            "score": pa.array(rng.normal(size=rows), mask=nulls(0.3)),
            "price": rng.lognormal(3, 1, rows).round(2),
            "mobile": pa.array(rng.random(rows) < 0.6, mask=nulls(0.05)),
            "request": draws.text(b"0123456789abcdef", np.full(rows, 32)),
            "city": pc.if_else(nulls(0.2), None, words(20_000)),
            "url": pc.binary_join_element_wise("https://example.com", *path, "/"),
            "tags": pa.ListArray.from_arrays(offsets(tag_counts), words(300, tag_counts.sum())),
            "place": pa.StructArray.from_arrays(place, ["lat", "zone"], mask=pa.array(nulls(0.5))),
        }
    )


def profiles(_: Path, scale: float) -> pa.Table:
    """A feature store: 124 columns, many of them sparse, with an embedding and a random key."""
    rows = round(500_000 * scale)
    draws = Draws(rows, 2)
    rng, nulls = draws.rng, draws.nulls
    embedding = pa.array(rng.normal(size=16 * rows).astype("f4"))
    columns = {
        "account": 2 * rng.integers(0, 2**61, rows),
        "name": pc.binary_join_element_wise(draws.words(3000), draws.words(50_000), " "),
        "token": draws.text(bytes(range(128)), rng.integers(8, 24, rows)).cast(pa.binary()),
        "embedding": pa.ListArray.from_arrays(offsets(np.full(rows, 16)), embedding),
    }
    for n in range(20):
        share = n / 22
        cents = pa.array(rng.lognormal(5, 2, rows).round(2), mask=nulls(share))
        days = rng.integers(15_000, 15_001 + 200 * n, rows).astype("i4")
        columns |= {
            f"count_{n}": pa.array(rng.geometric(1 / (2 + n**2), rows), mask=nulls(share)),
            f"rate_{n}": pa.array(rng.beta(2, 5, rows).astype("f4"), mask=nulls(share)),
            f"spend_{n}": cents.cast(pa.decimal128(14, 2), safe=False),
            f"day_{n}": pa.array(days, pa.date32(), mask=nulls(share)),
            f"flag_{n}": pa.array(rng.random(rows) < 0.1, mask=nulls(share)),
            f"segment_{n}": pc.if_else(nulls(share), None, draws.words(3 + n**3)),
        }
    return pa.table(columns)


def wide(_: Path, scale: float) -> pa.Table:
    """A thousand columns."""
    rng, rows = np.random.default_rng(1), round(50_000 * scale)
    return pa.table({f"c{n}": rng.integers(0, 2 + n**2, rows) for n in range(1000)})


TABLES: dict[str, Callable[[Path, float], pa.Table]] = {
    "lineitem": lineitem,
    "events": events,
    "profiles": profiles,
    "wide": wide,
}
