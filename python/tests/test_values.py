"""What a library hands over comes back with the same values, or is refused by name."""

import datetime as dt
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import skep

PARIS = ZoneInfo("Europe/Paris")
LONG = "longer than the twelve bytes of a view, é"
MOMENTS = [dt.datetime(1, 1, 1), None, dt.datetime(1969, 12, 31, 23, 59, 59, 500000)]

ARRAYS = {
    "bool": pa.array([True, None, False]),
    "int8": pa.array([-128, None, 127], pa.int8()),
    "uint8": pa.array([0, None, 255], pa.uint8()),
    "uint64": pa.array([0, None, 2**64 - 1], pa.uint64()),
    "float16": pa.array(np.array([1.5, 0, -2], np.float16)),
    "float": pa.array([float("inf"), None, 0.1], pa.float32()),
    "decimal32": pa.array([Decimal("1.25"), None, Decimal("-9.99")], pa.decimal32(3, 2)),
    "decimal128": pa.array([Decimal(10**38 - 1), None, Decimal(1 - 10**38)], pa.decimal128(38)),
    "decimal256": pa.array([Decimal("1.5"), None, Decimal(-1)], pa.decimal256(30, 4)),
    "large_string": pa.array(["", None, LONG], pa.large_string()),
    "string_view": pa.array(["", None, LONG], pa.string_view()),
    "binary_view": pa.array([b"\xff", None, LONG.encode()], pa.binary_view()),
    "fixed_binary": pa.array([b"ab", None, b"\0\0"], pa.binary(2)),
    "dictionary": pa.array(["x", None, "x"]).dictionary_encode(),
    "run_ends": pa.RunEndEncodedArray.from_arrays([2, 3], ["x", None]),
    "date64": pa.array([dt.date(1, 1, 1), None, dt.date(9999, 12, 31)], pa.date64()),
    "time32": pa.array([dt.time(0), None, dt.time(23, 59, 59)], pa.time32("s")),
    "timestamp": pa.array(MOMENTS),
    "nanoseconds": pa.array([-1, None, 2**63 - 1], pa.timestamp("ns")),
    "zoned": pa.array([0, None, 1_700_000_000], pa.timestamp("s", "Europe/Paris")),
    "offset": pa.array([1, None, 1_700_000_000], pa.timestamp("ns", "-03:00")),
    "duration": pa.array([-1, None, 10**15], pa.duration("ns")),
    "null": pa.nulls(3),
    "list": pa.array([[1, None], None, []], pa.large_list(pa.int32())),
    "list_view": pa.array([["a"], None, ["b", LONG]], pa.list_view(pa.string())),
    "list_of_null": pa.array([[None], None, []]),
    "fixed_list": pa.array([[1.0, 2.0], None, [3.0, None]], pa.list_(pa.float32(), 2)),
    "struct": pa.array([{"a": 1, "b": {"c": ["x"]}}, None, {"a": None, "b": None}]),
    "map": pa.array([{"a": 1}, None, {}], pa.map_(pa.string(), pa.int8())),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrow_types_round_trip_whole_sliced_and_empty(db, name):
    whole = pa.table({"v": ARRAYS[name]})
    given = pa.concat_tables([whole.slice(0, 0), whole, whole.slice(1), whole.slice(2)])
    expected = given["v"].to_pylist(maps_as_pydicts="strict")
    table = db.create_table("t", given)
    for _ in range(2):
        assert table.to_arrow()["v"].to_pylist(maps_as_pydicts="strict") == expected
        assert [value for (value,) in table] == expected
        table.compact()
    for way_back in [table.to_dicts(), table.to_pandas(), table.to_polars()]:
        table.overwrite(way_back)
        assert [value for (value,) in table] == expected


def test_polars_frames_round_trip(db):
    frame = pl.DataFrame(
        {
            "category": pl.Series(["b", None, "a"], dtype=pl.Categorical),
            "enum": pl.Series(["b", None, "a"], dtype=pl.Enum(["a", "b"])),
            "text": [LONG, None, ""],
            "null": [None] * 3,
            "wide": pl.Series([10**37, None, -1], dtype=pl.Int128),
            "zoned": pl.Series([1, None, 2]).cast(pl.Datetime("ns", "Asia/Tokyo")),
            "time": pl.Series([1, None, 2]).cast(pl.Time),
            "array": pl.Series([[1, 2], None, [3, None]], dtype=pl.Array(pl.UInt16, 2)),
            "nested": [{"a": [LONG], "b": None}, None, {"a": [], "b": None}],
        }
    )
    for number, given in enumerate([frame, frame.slice(1), frame.clear()]):
        back = db.create_table(f"t{number}", given).to_polars()
        polars.testing.assert_frame_equal(back, given.cast(back.schema))
    assert (back["zoned"].dtype, back["array"].dtype) == (
        frame["zoned"].dtype,
        frame["array"].dtype,
    )


def test_pandas_frames_round_trip(db):
    frame = pd.DataFrame(
        {
            "big": pd.array([2**53 + 1, None, 3], "Int64"),
            "unsigned": np.array([2**64 - 1, 0, 1], "uint64"),
            "text": ["a", None, "c"],
            "zoned": pd.to_datetime([1, None, 3], unit="ns", utc=True).tz_convert(PARIS),
            "category": pd.Categorical(["x", "y", None]),
        }
    )
    back = db.create_table("t", frame).to_pandas()
    pd.testing.assert_frame_equal(back, frame.astype({"category": back["text"].dtype}))
    assert db.create_table("filtered", frame.iloc[[2, 0]]).columns == list(frame)
    indexed = db.create_table("indexed", pd.DataFrame({"n": [5]}).rename_axis("id"))
    assert indexed.to_dicts() == [{"id": 0, "n": 5}]


def test_duckdb_relations_round_trip(db):
    relation = duckdb.sql(
        """SELECT 99999999999999999999999::HUGEINT AS huge, 255::UTINYINT AS u,
        'b'::ENUM('a', 'b') AS e, TIMESTAMP_NS '2020-01-01 00:00:00.000000001' AS ns,
        NULL AS missing, MAP {1: 'x'} AS m, {'a': [1]} AS s,
        uuid '00000000-0000-0000-0000-000000000001' AS id,
        union_value(n := 2)::UNION(n INT, t TEXT) AS either, [1, 2]::INT[2] AS pair"""
    )
    table = db.create_table("t", relation)
    expected = relation.to_arrow_table().to_pylist(maps_as_pydicts="strict")
    assert table.to_dicts() == expected
    assert duckdb.from_arrow(table.scan(["u", "e"])).fetchall() == [(255, "b")]


def test_python_values_find_their_types(db):
    rows = [
        {"n": 1, "d": 1, "when": dt.date(2020, 1, 1), "m": {1: "a"}, "id": uuid.UUID(int=1)},
        {"n": 2.5, "d": Decimal("0.25"), "when": MOMENTS[0], "m": None, "id": np.str_("x")},
        {"n": np.float32(3), "d": pd.NA, "when": pd.NaT, "m": {}, "id": None},
    ]
    table = db.create_table("t", rows)
    assert table.types == ["double", "decimal(38,2)", "timestamp", "map<bigint,string>", "string"]
    assert table.fetchall() == [
        (1.0, 1, dt.datetime(2020, 1, 1), {1: "a"}, str(uuid.UUID(int=1))),
        (2.5, Decimal("0.25"), MOMENTS[0], None, "x"),
        (3.0, None, None, {}, None),
    ]
    table.overwrite([{"when": "2020-01-02 03:00:00"}, {"when": dt.datetime(2020, 1, 2, 3)}])
    assert table.scan("when").fetchall() == [(dt.datetime(2020, 1, 2, 3),)] * 2


def endless():
    loop = []
    loop.append(loop)
    return [{"bad": loop}]


UNSTORABLE = {
    "interval": lambda: duckdb.sql("SELECT INTERVAL 1 MONTH AS bad"),
    "wide decimal": lambda: pa.table({"bad": pa.array([Decimal(10**40)], pa.decimal256(50))}),
    "far date": lambda: pa.table({"bad": pa.array([2**30], pa.date32())}),
    "mixed": lambda: [{"bad": 1}, {"bad": "x"}],
    "inexact": lambda: [{"bad": 2**53 + 1}, {"bad": 0.5}],
    "naive and zoned": lambda: {"bad": [dt.datetime(2020, 1, 1, tzinfo=z) for z in (None, PARIS)]},
    "huge": lambda: [{"bad": 10**38}],
    "nan": lambda: [{"bad": Decimal("NaN")}],
    "surrogate": lambda: [{"bad": "\ud800"}],
    "set": lambda: [{"bad": {1}}],
    "endless": endless,
    "pandas mixed": lambda: pd.DataFrame({"bad": [1, "x"]}),
    "pandas period": lambda: pd.DataFrame({"bad": pd.period_range("2020-01", periods=1)}),
    "polars object": lambda: pl.DataFrame({"bad": [object()]}),
    "polars wide": lambda: pl.DataFrame({"bad": pl.Series([2**127 - 1], dtype=pl.Int128)}),
}


@pytest.mark.parametrize("make", UNSTORABLE.values(), ids=UNSTORABLE)
def test_what_cannot_be_stored_is_refused_by_column(db, make):
    with pytest.raises(skep.InvalidInputError, match="`bad`"):
        db.create_table("t", make())
    assert db.tables() == []


def test_a_value_too_large_for_its_column_is_named(stock):
    with pytest.raises(skep.InvalidInputError, match=r"`n`.*3000000000"):
        stock.insert(pl.DataFrame({"id": [9], "n": [3_000_000_000]}))


ROWS = pa.table({"id": [1, 2, 3]})
CARRIERS = {
    "batch": lambda: ROWS.to_batches()[0],
    "batches": lambda: ROWS.to_batches(1),
    "reader": lambda: ROWS.to_reader(2),
    "generator": lambda: (pl.DataFrame(batch) for batch in ROWS.to_batches(2)),
    "dataset": lambda: ds.dataset(ROWS),
    "scanner": lambda: ds.dataset(ROWS).scanner(),
    "lazy frame": lambda: pl.DataFrame(ROWS).lazy(),
    "generator of dicts": lambda: ({"id": key} for key in (1, 2, 3)),
    "numpy columns": lambda: {"id": np.arange(1, 4)},
    "chunks of drifting types": lambda: iter([ROWS[:2], pd.DataFrame({"ID": [3.0]})]),
}


@pytest.mark.parametrize("make", CARRIERS.values(), ids=CARRIERS)
def test_every_kind_of_data_works_in_every_call(db, make):
    table = db.create_table("t", make(), primary_key="id")
    assert table.upsert(make()).inserted == 0
    assert table.merge(make()).when_matched_delete().execute().deleted == 3
    assert table.insert(make()).inserted == len(table.lookup(make()).fetchall()) == 3
    assert db.sql("SELECT sum(id) FROM given", tables={"given": make()}).fetchall() == [(6,)]


@pytest.mark.parametrize(
    "wrap", [iter, lambda it: pa.RecordBatchReader.from_batches(ROWS.schema, it)]
)
def test_a_failing_source_raises_its_own_exception_and_saves_nothing(db, wrap):
    def batches():
        yield from ROWS.to_batches()
        raise ConnectionResetError("the feed broke")

    table = db.create_table("t", ROWS.schema)
    for write in [table.insert, lambda it: table.merge(it, "id").when_matched_delete().execute()]:
        with pytest.raises(ConnectionResetError, match="the feed broke"):
            write(wrap(batches()))
    assert table.count() == 0


def test_a_buffer_may_be_reused_once_a_write_returns(db):
    table = db.create_table("t", {"id": "bigint"}, primary_key="id")
    buffer = np.zeros(2, "int64")

    def refilled(starts):
        for start in starts:
            buffer[:] = [start, start + 1]
            yield pa.table({"id": buffer})

    for piece in refilled([0, 2]):
        table.insert(piece)
    with db.transaction() as tx:
        for piece in refilled([4, 6]):
            tx.table("t").upsert(piece)
        buffer[:] = -1
    assert sorted(table) == [(key,) for key in range(8)]


def test_plain_values_are_read_as_their_subclasses_are(db):
    """Plain dates, datetimes and decimals take a quicker way in."""

    def subclassed(value, *arguments):
        return type("Sub", (type(value),), {})(*arguments)

    moments = [dt.datetime.min, dt.datetime(1969, 12, 31, 23, 59, 59, 1), dt.datetime.max]
    numbers = ["0", "-0.00", "-12.50", "1E+3", "1E-9", "0.000001", "9" * 20]
    columns = [
        [(at, subclassed(at, *at.timetuple()[:6], at.microsecond)) for at in moments],
        [(at.date(), subclassed(at.date(), *at.timetuple()[:3])) for at in moments],
        [(Decimal(text), subclassed(Decimal(), text)) for text in numbers],
    ]
    for number, pairs in enumerate(columns):
        table = db.create_table(f"t{number}", [{"plain": a, "sub": b} for a, b in pairs])
        assert table.types[0] == table.types[1]
        assert table.fetchall() == [(plain, plain) for plain, _ in pairs]
