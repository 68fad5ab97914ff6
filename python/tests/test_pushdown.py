"""Polars, DuckDB and pyarrow get their own answers, and read only what they need."""

import datetime as dt
from decimal import Decimal

import duckdb
import polars as pl
import polars.testing
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest

import skep

NAN = float("nan")
DATA = pa.table(
    {
        "id": range(6),
        "n": pa.array([1, 2, None, 4, 5, 6], pa.int32()),
        "s x": ["a", "b", None, "it's", "", "a "],
        "f": [1.0, NAN, None, -0.0, 0.0, 2.5],
        "day": [dt.date(2020, 1, day) for day in range(1, 7)],
        "money": pa.array([Decimal(n) / 2 for n in range(6)], pa.decimal128(9, 2)),
        "at": pa.array(range(999, 1005), pa.timestamp("ns")),
        "flag": [True, False, None] * 2,
    }
)


@pytest.fixture(scope="module")
def table():
    with skep.connect(":memory:") as db:
        yield db.create_table("t", DATA)


@pytest.fixture
def scans(monkeypatch):
    """The columns and the number of rows of each scan."""
    seen, scan = [], skep.Table.scan

    def watched(*arguments):
        result = scan(*arguments)
        seen.append((set(result.columns), result.to_arrow().num_rows))
        return result

    monkeypatch.setattr(skep.Table, "scan", watched)
    return seen


c = pl.col
POLARS = [
    (c("n") > 4, 2),
    (pl.lit(2) >= c("n"), 2),
    ((c("n") == 1) | c("s x").is_null(), 2),
    (c("s x").is_in(["it's", "b"]), 2),
    (c("s x").is_in(["a", None], nulls_equal=True), 6),
    (c("day").is_between(dt.date(2020, 1, 2), dt.date(2020, 1, 4), closed="left"), 3),
    (c("money") > Decimal("1.5"), 2),
    (c("f") > 1.0, 2),
    (c("f") == NAN, 6),
    (c("at") <= pl.lit(1002).cast(pl.Datetime("ns")), 6),
    (c("flag"), 2),
    ((c("n") < 3) & (c("id") % 2 == 0), 2),
    ((c("n") < 3) | (c("id") % 2 == 0), 6),
    (c("n") * 2 > 3, 6),
]


@pytest.mark.parametrize(("predicate", "rows_read"), POLARS, ids=str)
def test_polars(table, scans, predicate, rows_read):
    found = table.to_polars(lazy=True).filter(predicate).select("id").collect()
    polars.testing.assert_frame_equal(found, pl.DataFrame(DATA).filter(predicate).select("id"))
    assert scans == [({"id", *predicate.meta.root_names()}, rows_read)]


def test_polars_limits_counts_and_empty_results(table):
    lazy = table.to_polars(lazy=True)
    assert lazy.head(3).filter(c("n") > 1).collect()["id"].to_list() == [1]
    assert lazy.filter(c("n") > 1).head(2).collect()["id"].to_list() == [1, 3]
    assert lazy.select(pl.len()).collect().item() == 6
    assert lazy.filter(c("n") > 9).collect().schema == pl.DataFrame(DATA).schema


DUCKDB = [
    ("n > 4", 2),
    ("n IN (1, 4, 77)", 2),
    ("""n BETWEEN 2 AND 5 AND "s x" = 'it''s'""", 1),
    ("day < '2020-01-03' AND money >= 0.5", 1),
    ("n IS NULL", 1),
    ("f < 2", 3),
    ("id % 2 = 0", 6),
]


@pytest.mark.parametrize(("condition", "rows_read"), DUCKDB)
def test_duckdb(table, scans, condition, rows_read):
    found = duckdb.from_arrow(table.to_arrow_dataset()).filter(condition).select("id").fetchall()
    assert found == duckdb.from_arrow(DATA).filter(condition).select("id").fetchall()
    [(columns, rows)] = scans
    assert (rows, "flag" in columns) == (rows_read, False)


f = pc.field
ARROW = [
    ((f("n") >= 5) | f("n").is_null(), 3),
    (f("f").is_null(nan_is_null=True), 6),
    (~(f("f") > 1.0), 6),
    (f("f") > 1.0, 2),
    (f("n").isin([1, None]), 6),
    (f("at") > pa.scalar(1002, pa.timestamp("ns")), 2),
    (f("n") < 2**40, 5),
]


@pytest.mark.parametrize(("expression", "rows_read"), ARROW, ids=str)
def test_pyarrow(table, scans, expression, rows_read):
    found = table.to_arrow_dataset().to_table(columns=["id"], filter=expression)
    assert found == ds.dataset(DATA).to_table(columns=["id"], filter=expression)
    assert [rows for _, rows in scans] == [rows_read]


def test_a_dataset_has_the_usual_methods(table, tmp_path):
    dataset = table.to_arrow_dataset()
    assert dataset.filter(f("n") > 1).filter(f("n") < 6).count_rows() == 3
    assert dataset.count_rows() == sum(map(len, dataset.to_batches())) == 6
    assert dataset.head(1, columns={"twice": f("n") * 2}).to_pylist() == [{"twice": 2}]
    assert dataset.sort_by([("id", "descending")]).take([0])["id"].to_pylist() == [5]
    ds.write_dataset(dataset, tmp_path / "out", format="parquet")
    assert ds.dataset(tmp_path / "out").count_rows() == 6


def test_lazy_frames_and_datasets_keep_their_snapshot(db, stock):
    with db.transaction() as tx:
        tx.table("stock").delete("id = 1")
        lazy, dataset = tx.table("stock").to_polars(lazy=True), tx.table("stock").to_arrow_dataset()
    stock.delete()
    assert lazy.collect().height == dataset.count_rows() == 2
