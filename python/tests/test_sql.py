"""Statements, results and transactions."""

import datetime
import decimal

import pandas as pd
import pytest

import skep


def test_parameters_are_bound_and_come_back(db):
    values = [
        None,
        True,
        -(2**63),
        2**64 - 1,
        0.1,
        "'; DROP TABLE t; -- ? \\ \0",
        b"\0\xff",
        decimal.Decimal("-12345678901234567890.123456789"),
        datetime.date(1, 1, 1),
        datetime.datetime(9999, 12, 31, 23, 59, 59, 999999),
        datetime.datetime(2024, 5, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=2))),
        datetime.time(1, 2, 3, 4),
        datetime.timedelta(days=-1, microseconds=1),
        [1, None],
        {"a": 1},
    ]
    assert list(db.sql(f"SELECT {', '.join('?' * len(values))}", values).fetchone()) == values
    assert db.sql("SELECT :b - :a, '?'", {"a": 1, "b": 3}).fetchall() == [(2, "?")]
    with pytest.raises(skep.InvalidInputError):
        db.sql("SELECT ?, ?", [1])
    with pytest.raises(skep.InvalidInputError, match="parameter 1: a object"):
        db.sql("SELECT ?", [object()])


def test_a_query_keeps_its_snapshot_and_a_table_does_not(db, stock):
    query, scan = db.sql("SELECT count(*) FROM stock"), stock.scan("id", "id < 2")
    assert db.sql("DELETE FROM stock WHERE id < 3").deleted == 2
    for _ in range(2):
        assert (query.fetchall(), scan.fetchall()) == ([(3,)], [(1,)])
    assert stock.count() == 1


def test_rows_can_be_fetched_in_steps(db, stock):
    result = db.sql("SELECT id FROM stock ORDER BY id")
    assert (result.fetchone(), result.fetchmany(1), result.fetchall()) == ((1,), [(2,)], [(3,)])
    assert list(iter(result.fetchone, None)) == list(result) == [(1,), (2,), (3,)]
    assert [len(batch) for batch in result.to_batches(2)] == [2, 1]
    assert db.sql("DELETE FROM stock").fetchall() == []


def test_frames_and_streams_join_with_tables(db, stock):
    picks = pd.DataFrame({"id": [1, 3]})
    once = (piece for piece in [picks, picks])
    query = "SELECT name FROM stock JOIN picks USING (id) JOIN once USING (id) WHERE stock.id > ?"
    result = db.sql(query, [1], tables={"picks": picks, "once": once})
    assert result.fetchall() == result.fetchall() == [("c",), ("c",)]
    with pytest.raises(skep.NotFoundError):
        db.sql("SELECT * FROM picks")


def test_a_script_gives_its_last_result_and_keeps_its_database(db):
    script = "CREATE DATABASE d; USE d; CREATE TABLE t (a INT); INSERT INTO t VALUES (1); FROM t"
    assert db.sql(script.replace("FROM", "SELECT * FROM")).fetchall() == [(1,)]
    assert (db.table("t").database, db.databases()) == ("d", ["d", "default"])
    db.sql("SET hivevar:colour=red")
    assert "red" in str(db.sql("SET hivevar:colour").fetchall())
    with pytest.raises(skep.InvalidInputError, match="line 2"):
        db.sql("SELECT 1;\nSELEC 2")
    with pytest.raises(skep.InvalidInputError, match="one statement"):
        db.sql("DELETE FROM t; SELECT ?", [1])
    assert db.table("t").count() == 1


def test_a_view_reads_as_a_table(db, stock):
    db.sql("CREATE VIEW doubled AS SELECT n * 2 AS n FROM stock")
    assert db.table("doubled").scan("n", "n > 20").fetchall() == [(40,)]


def test_no_call_reaches_behind_a_temporary_table(db, stock):
    db.sql("CREATE TEMPORARY TABLE stock AS SELECT 7 AS id")
    assert db.sql("SELECT id FROM stock").fetchall() == [(7,)]
    for call in [stock.count, stock.delete, lambda: stock.overwrite([])]:
        with pytest.raises(skep.UnsupportedError, match="temporary"):
            call()
    db.sql("DROP TABLE stock")
    assert stock.count() == 3


def test_a_failure_while_reading_has_its_own_class(db, stock):
    result = db.sql("SELECT CAST(name AS INT) FROM stock")
    for read in [result.fetchall, result.to_arrow, result.to_polars, result.to_batches().read_all]:
        with pytest.raises(skep.InvalidInputError):
            read()


def test_a_transaction_is_whole_or_absent(db, stock):
    with db.transaction() as tx:
        assert tx.table("stock").delete("id = 1").version is None
        tx.create_table("loads", {"n": [1]})
        assert (tx.table("stock").count(), stock.count(), db.tables()) == (2, 3, ["stock"])
        with pytest.raises(skep.ConstraintError):
            tx.table("stock").insert([{"id": 8, "name": "x"}, {"id": 2}])
    assert (stock.count(), tx.committed_version) == (2, db.version())
    with pytest.raises(ZeroDivisionError), db.transaction() as tx:
        tx.sql("DELETE FROM stock")
        tx.sql("INSERT INTO loads VALUES (?)", [1 // 0])
    assert stock.count() == 2
    with pytest.raises(skep.InvalidInputError, match="has ended"):
        tx.table("stock")


@pytest.mark.parametrize("end", [lambda tx: tx.rollback(), lambda tx: tx.sql("ROLLBACK")])
def test_a_block_may_end_its_transaction_itself(db, stock, end):
    with db.transaction() as tx:
        tx.table("stock").delete()
        end(tx)
    assert stock.count() == 3


def test_begin_and_commit_work_as_sql(db, stock, path):
    db.sql("BEGIN")
    stock.delete("id = 1")
    with skep.connect(path) as other:
        assert (stock.count(), other.table("stock").count()) == (2, 3)
        db.sql("COMMIT")
        assert other.table("stock").count() == 2
    assert stock.delete().version == db.version()


def test_of_two_writers_of_a_row_one_commits(db, stock):
    first, second = db.transaction(), db.transaction()
    first.table("stock").update({"n": 1}, "id = 1")
    second.table("stock").delete("id = 1")
    first.commit()
    with pytest.raises(skep.ConflictError, match="stock"):
        second.commit()
    second.rollback()
    assert stock.scan("n", "id = 1").fetchall() == [(1,)]


def test_serializable_refuses_write_skew(db, stock):
    transactions = [db.transaction("serializable") for _ in range(2)]
    for key, tx in enumerate(transactions, 1):
        assert len(tx.table("stock").fetchall()) == 3
        tx.table("stock").delete("id = ?", [key])
    transactions[0].commit()
    with pytest.raises(skep.ConflictError):
        transactions[1].commit()


def test_a_transaction_happens_exactly_once(db, stock):
    for skipped in [False, True]:
        with db.transaction(app_id="job", app_version=1) as tx:
            assert tx.table("stock").insert([{"id": 9}]).skipped == tx.skipped == skipped
            assert tx.sql("UPDATE stock SET n = n + 1 WHERE id = 1").skipped == skipped
    assert stock.scan("n", "id = 1").fetchall() == [(11,)]


def test_closing_rolls_back_and_says_so(db, stock, path):
    with pytest.raises(skep.InvalidInputError, match="has ended"), db.transaction() as tx:
        tx.table("stock").delete()
        db.close()
    with pytest.raises(skep.InvalidInputError, match="closed"):
        stock.count()
    with skep.connect(path, read_only=True) as reader:
        assert (db.closed, reader.table("stock").count()) == (True, 3)
        with pytest.raises(skep.Error, match="read-only"):
            reader.table("stock").delete()


def test_a_result_outlives_its_connection(path):
    with skep.connect(path) as db:
        result = db.create_table("t", {"n": [1, 2]}).scan()
        query = db.sql("SELECT sum(n) FROM t")
    assert (result.fetchall(), query.fetchall()) == ([(1,), (2,)], [(3,)])


def test_values_show_as_text(db):
    table = db.create_table("t", {"<b>": ["<script>x</script>", "\x1b[2J", None]})
    assert repr(table) == "<skep.Table t (`<b>` string)>"
    assert repr(table.scan()).splitlines() == [
        "<b>",
        "string",
        "------------------",
        "<script>x</script>",
        "\\x1b[2J",
        "NULL",
        "(3 rows)",
    ]
    page = table._repr_html_()
    assert "<th>&lt;b&gt;</th>" in page
    assert "<td>&lt;script&gt;x&lt;/script&gt;</td>" in page
    assert repr(db.create_table("long", {"n": range(50)}).scan()).endswith("(the first 10 rows)")
    assert repr(db.sql("DELETE FROM t")).startswith("WriteResult(inserted=0, updated=0, deleted=3")
