"""The tables that the ORC benchmark writes and reads."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


def lineitem(directory: Path) -> pa.Table:
    """TPC-H's largest table, at scale 1."""
    path = directory / "lineitem.parquet"
    if not path.exists():
        generate = ["tpchgen-cli", "parquet", "-s", "1", "--tables=lineitem"]
        subprocess.run([*generate, f"--output-dir={directory}"], check=True)
    table = pq.read_table(path)
    types = [pa.string() if kind == pa.string_view() else kind for kind in table.schema.types]
    return table.cast(pa.schema(zip(table.column_names, types, strict=True)))


def events(_: Path, rows: int = 2_000_000) -> pa.Table:
    """What lineitem lacks: nulls, floats, timestamps, skew, random text and nesting."""
    rng = np.random.default_rng(1)

    def nulls(share: float) -> np.ndarray:
        return rng.random(rows) < share

    def offsets(lengths: np.ndarray) -> pa.Array:
        return pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int32())

    def text(alphabet: bytes, lengths: np.ndarray) -> pa.Array:
        letters = rng.choice(np.frombuffer(alphabet, np.uint8), lengths.sum())
        ends = offsets(lengths).buffers()[1]
        return pa.StringArray.from_buffers(len(lengths), ends, pa.py_buffer(letters))

    def words(distinct: int, count: int) -> pa.Array:
        vocabulary = text(b"abcdefghijklmnopqrstuvwxyz", rng.integers(3, 12, distinct))
        return vocabulary.take(rng.zipf(1.2, count) % distinct)

    micros = 1_700_000_000_000_000 + rng.integers(0, 50_000, rows).cumsum()
    tag_counts = rng.integers(0, 4, rows)
    path = [words(50, rows), words(5000, rows), pa.array(rng.integers(0, 10**6, rows)).cast("utf8")]
    place = [pa.array(rng.uniform(-90, 90, rows), pa.float32()), words(200, rows)]
    return pa.table(
        {
            "id": np.arange(rows),
            "user": rng.integers(0, 2**62, rows),
            "time": pa.array(micros * 1000, pa.timestamp("ns")),
            "status": rng.choice([200, 304, 404, 500], rows, p=[0.9, 0.06, 0.03, 0.01]).astype(
                "i4"
            ),
            "bytes": pa.array(rng.lognormal(7, 2, rows).astype("i8"), mask=nulls(0.1)),
            "score": pa.array(rng.normal(size=rows), mask=nulls(0.3)),
            "price": rng.lognormal(3, 1, rows).round(2),
            "mobile": pa.array(rng.random(rows) < 0.6, mask=nulls(0.05)),
            "session": text(b"0123456789abcdef", np.full(rows, 32)),
            "city": pc.if_else(nulls(0.2), None, words(20_000, rows)),
            "url": pc.binary_join_element_wise("https://example.com", *path, "/"),
            "tags": pa.ListArray.from_arrays(offsets(tag_counts), words(300, tag_counts.sum())),
            "place": pa.StructArray.from_arrays(place, ["lat", "zone"], mask=pa.array(nulls(0.5))),
        }
    )


def wide(_: Path, rows: int = 50_000) -> pa.Table:
    """A thousand columns."""
    rng = np.random.default_rng(1)
    return pa.table({f"c{n}": rng.integers(0, 2 + n**2, rows) for n in range(1000)})


TABLES: dict[str, Callable[[Path], pa.Table]] = {
    "lineitem": lineitem,
    "events": events,
    "wide": wide,
}
