"""Making tables and writing to them."""

import datetime
import itertools
import random

import polars as pl
import pyarrow as pa
import pytest

import skep

START = [(1, "a", 10), (2, "b", 20), (3, "c", None)]


def rows(table):
    return sorted(table.fetchall())


@pytest.mark.parametrize(
    "schema",
    [
        pa.schema([("id", pa.int32()), ("tags", pa.list_(pa.string()))]),
        pl.Schema({"id": pl.Int32, "tags": pl.List(pl.String)}),
        {"id": "int", "tags": "array<string>"},
    ],
)
def test_a_schema_makes_an_empty_table(db, schema):
    table = db.create_table("t", schema, primary_key="id")
    assert (table.columns, table.types) == (["id", "tags"], ["int", "array<string>"])
    assert (table.primary_key, table.count()) == (["id"], 0)
    filled = db.create_table("u", [{"id": 1}, {"id": 2, "tags": ["x"]}], schema=schema)
    assert (filled.types, rows(filled)) == (table.types, [(1, None), (2, ["x"])])


def test_a_table_is_made_and_filled_in_one_commit(db):
    data = {"id": [1, 2], "day": [datetime.date(2024, 5, 1)] * 2, "n": [1.5, None]}
    table = db.create_table(
        "t", data, partition_by="day", bucket_by="id", buckets=4, properties={"owner": "me"}
    )
    assert db.version() == 1
    assert (table.columns, table.partition_by) == (["id", "day", "n"], ["day"])
    assert table.properties["owner"] == "me"
    assert "4 BUCKETS" in str(db.sql("SHOW CREATE TABLE t").fetchall())
    with pytest.raises(skep.ConstraintError):
        db.create_table("twice", {"id": [1, 1]}, primary_key="id")
    assert db.tables() == ["t"]


def test_a_taken_name_is_refused_kept_or_replaced(db, stock):
    with pytest.raises(skep.AlreadyExistsError):
        db.create_table("STOCK", {"x": [1]})
    assert rows(db.create_table("stock", {"x": [1]}, if_exists="ignore")) == START
    db.create_table("stock", stock.scan("id"), if_exists="replace")
    assert rows(stock) == [(1,), (2,), (3,)]
    db.drop_table("stock")
    db.drop_table("stock", missing_ok=True)
    with pytest.raises(skep.NotFoundError):
        stock.fetchall()


def test_each_write_gives_its_counts_and_version(db, stock):
    version = db.version()
    assert stock.insert([{"ID": 4}]) == (1, 0, 0, version + 1, False)
    assert stock.upsert([{"id": 4, "n": 1}, {"id": 5, "n": 2}]) == (1, 1, 0, version + 2, False)
    assert stock.update({"n": "n * ?"}, "id > ?", [3, 3]) == (0, 2, 0, version + 3, False)
    assert stock.delete("n = 20") == (0, 0, 1, version + 4, False)
    assert rows(stock) == [(1, "a", 10), (3, "c", None), (4, "new", 3), (5, "new", 6)]
    assert stock.update({"n": 7, "name": None}).updated == 4
    assert stock.overwrite([{"id": 9}]).inserted == 1
    assert rows(stock) == [(9, "new", None)]
    assert stock.insert([]).inserted == stock.upsert([]).inserted == 0
    assert stock.overwrite([]).inserted == stock.count() == 0


def test_overwrite_can_keep_other_partitions(db):
    table = db.create_table("t", {"n": [1, 2], "p": ["a", "b"]}, partition_by="p")
    table.overwrite({"n": [3], "p": ["b"]}, scope="partitions")
    assert rows(table) == [(1, "a"), (3, "b")]


def test_a_refused_write_changes_nothing(stock):
    with pytest.raises(skep.ConstraintError):
        stock.insert([{"id": 7}, {"id": 1, "name": "again"}])
    with pytest.raises(skep.ConstraintError, match="id"):
        stock.upsert([{"id": None}])
    with pytest.raises(skep.Error, match="nmae"):
        stock.upsert([{"id": 1, "nmae": "x"}])
    assert rows(stock) == START


def test_upsert_applies_a_change_stream(db):
    table = db.create_table("t", [{"id": 1, "lsn": 5, "v": "old"}], primary_key="id")
    changes = pl.DataFrame(
        {
            "id": [1, 2, 2, 3, 3],
            "lsn": [4, 7, 6, 8, 9],
            "v": ["late", "new", "late", "new", None],
            "op": list("uuuud"),
            "extra": [0, 1, 2, 3, 4],
        }
    )
    options = {"sequence_by": "lsn", "delete_when": "op = 'd'", "ignore_columns": "op"}
    with pytest.raises(skep.Error, match="extra"):
        table.upsert(changes, **options)
    table.upsert(changes, schema_mode="merge", **options)
    assert rows(table) == [(1, 5, "old", None), (2, 7, "new", 1)]


def test_python_numbers_widen_a_column_only_when_they_must(stock):
    stock.upsert([{"id": 1, "n": 5}], schema_mode="merge")
    assert stock.types[2] == "int"
    stock.upsert({"id": [1], "n": [2**40]}, schema_mode="merge")
    assert stock.types[2] == "bigint"


def test_a_column_that_only_delete_when_reads_is_not_unknown(stock):
    assert stock.upsert([{"id": 1, "op": "d"}, {"id": 2}], delete_when="op = 'd'").deleted == 1
    with pytest.raises(skep.InvalidInputError, match="typo"):
        stock.upsert([{"id": 1, "op": "d", "typo": 1}], delete_when="op = 'd'")
    assert stock.columns == ["id", "name", "n"]


def test_a_key_left_out_of_one_dict_is_not_a_null(stock):
    stock.insert([{"id": 4, "n": 1}, {"id": 5, "name": None}])
    stock.upsert([{"id": 1, "n": None}, {"id": 2, "name": "B"}])
    assert rows(stock) == [(1, "a", None), (2, "B", 20), START[2], (4, "new", 1), (5, None, None)]


def test_dicts_of_many_shapes_upsert_like_a_dict_update(db):
    table = db.create_table("t", dict.fromkeys(["id", "a", "b"], "int"), primary_key="id")
    draw, model, changes = random.Random(1), {}, []
    for key, value in zip(itertools.cycle(range(20)), range(60)):
        # Rows in a row with one shape are one batch, so each key's shapes all differ.
        shape = random.Random(key).sample(["a", "b", "ab"], 3)[value // 20]
        changes.append({"id": key, **{name: draw.randrange(99) for name in shape}})
        model[key] = model.get(key, {}) | changes[-1]
    table.upsert(changes)
    assert {row["id"]: row for row in table.to_dicts()} == model


def test_merge_has_every_clause(stock):
    source = [{"id": 1, "n": 1}, {"id": 2, "n": -1}, {"id": 8, "n": 8}, {"id": 9, "n": 0}]
    result = (
        stock.merge(source, on="id", parameters={"gone": "unlisted"})
        .when_matched_delete("source.n < 0")
        .when_matched_update({"n": "target.n + source.n"})
        .when_not_matched_insert({"id": "source.id"}, "source.n > 0")
        .when_not_matched_by_source_update({"name": ":gone"})
        .execute()
    )
    assert result[:3] == (1, 2, 1)
    assert rows(stock) == [(1, "a", 11), (3, "unlisted", None), (8, "new", None)]
    whole = [{"n": 5, "name": "x", "id": 1}, {"n": 6, "name": "y", "id": 2}]
    merge = stock.merge(whole, condition="t.id = s.id", target_alias="t", source_alias="s")
    merge.when_matched_update_all().when_not_matched_insert_all()
    merge.when_not_matched_by_source_delete().execute()
    assert rows(stock) == [(1, "x", 5), (2, "y", 6)]


def test_scan_count_and_lookup(stock):
    assert stock.scan(["n", "ID"], "id >= ? AND n IS NOT NULL", [2]).fetchall() == [(20, 2)]
    assert stock.scan("id", "upper(name) = 'C'").fetchall() == [(3,)]
    assert (stock.count(), stock.count("n > 10"), stock.count("n % 4 = 0")) == (3, 1, 1)
    assert rows(stock.lookup({"id": [3, 1, 77]})) == [START[0], START[2]]


WRITES = {
    "insert": lambda db, t, **app: t.insert([{"id": 100 + db.version()}], **app),
    "upsert": lambda db, t, **app: t.upsert([{"id": 1, "n": db.version()}], **app),
    "overwrite": lambda db, t, **app: t.overwrite([{"id": 1}], **app),
    "update": lambda db, t, **app: t.update({"n": "n + 1"}, **app),
    "delete": lambda db, t, **app: t.delete("id = (SELECT min(id) FROM stock)", **app),
    "merge": lambda db, t, **app: t.merge(t, **app).when_matched_update({"n": 1}).execute(),
    "sql": lambda db, t, **app: db.sql("UPDATE stock SET n = 0", **app),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_every_write_happens_exactly_once(db, stock, write):
    assert db.app_version("loader") is None
    assert not write(db, stock, app_id="loader", app_version=7).skipped
    version = db.version()
    assert write(db, stock, app_id="loader", app_version=7).skipped
    assert write(db, stock, app_id="loader", app_version=6).skipped
    assert (db.version(), db.app_version("loader")) == (version, 7)
    assert not write(db, stock, app_id="loader", app_version=8).skipped


@pytest.mark.parametrize(
    "name", ["a b", "a.b", "it's", 'a"b', "a`b", "select", "é;--", "a?", "a\\"]
)
def test_names_are_data_in_every_call(db, name):
    db.sql(f"CREATE DATABASE {skep.quote_name(name)}")
    table = db.create_table(name, {name: [1], "n": [1]}, primary_key=name, database=name)
    assert db.tables(name) == [name]
    table = db.table(name, database=name)
    table.upsert({name: [2], "n": [2]})
    table.merge({name: [3], "n": [3]}, on=name).when_not_matched_insert_all().execute()
    table.update({name: f"{skep.quote_name(name)} + 10"}, "n = ?", [3])
    table.compact()
    assert rows(table.scan(name)) == [(1,), (2,), (13,)]
    assert table.to_polars(lazy=True).filter(pl.col(name) > 2).collect().rows() == [(13, 3)]
    joined = db.sql(f"SELECT * FROM {skep.quote_name(name)}", tables={name: {name: [5]}})
    assert joined.to_dicts() == [{name: 5}]
    db.drop_table(name, database=name)
    assert db.tables(name) == []


MISTAKES = {
    "app_id and app_version": lambda db, t: t.insert([], app_id="x"),
    "schema_mode must be": lambda db, t: t.upsert([], schema_mode="add"),
    "isolation must be": lambda db, t: db.transaction("strict"),
    "parameters are a list": lambda db, t: db.sql("SELECT ?", "text"),
    "a str is not table data": lambda db, t: t.insert("stock.csv"),
    "a tuple is not table data": lambda db, t: t.insert([(1, "a", 2)]),
    "row 1 is not a dict": lambda db, t: t.insert([{"id": 8}, 9]),
    "put its dict in a list": lambda db, t: t.insert({"id": 8}),
    "differ in length": lambda db, t: t.insert({"id": [8], "n": []}),
    "needs a clause": lambda db, t: t.merge([]).execute(),
    "version must be a whole number": lambda db, t: t.restore("1; DROP TABLE stock"),
    "give data, or a schema": lambda db, t: db.create_table("u"),
    "column `id`": lambda db, t: db.create_table("u", {"id": "intt"}),
    "bucket_by and buckets": lambda db, t: db.create_table("u", {"id": "int"}, buckets=2),
    "not a size": lambda db, t: skep.connect(db.path, memory_limit="much"),
    "threads must be": lambda db, t: skep.connect(db.path, threads=0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(db, stock, message):
    with pytest.raises(skep.InvalidInputError, match=message):
        MISTAKES[message](db, stock)
    assert rows(stock) == START
