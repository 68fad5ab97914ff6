"""Old versions, changes, restore and vacuum."""

import datetime

import pytest

import skep


def test_an_old_version_can_be_read_but_not_changed(db, stock):
    version, moment = db.version(), datetime.datetime.now(datetime.timezone.utc)
    stock.delete("id > 1")
    for old in [db.table("stock", version=version), db.table("stock", timestamp=moment)]:
        assert (old.count(), old.version(), stock.count()) == (3, version, 1)
        assert old.to_polars(lazy=True).collect().height == 3
        with pytest.raises(skep.InvalidInputError, match="cannot change"):
            old.delete()


def test_history_changes_and_restore(db, stock):
    start = db.version()
    updated = stock.upsert([{"id": 1, "n": 11}]).version
    changes = stock.changes(since=start)
    deleted = stock.delete("id = 2").version
    assert sorted(changes) == [
        (1, "a", 10, "update_preimage", updated),
        (1, "a", 11, "update_postimage", updated),
    ]
    assert stock.changes(since=updated).fetchall() == [(2, "b", 20, "delete", deleted)]
    assert [row["version"] for row in stock.history().to_dicts()][:3] == [deleted, updated, start]
    assert stock.restore(start).version == deleted + 1
    assert sorted(stock) == sorted(db.table("stock", version=start))


def test_vacuum_ends_history(db, stock):
    start = db.version()
    stock.delete("id = 1")
    stock.vacuum(0, dry_run=True)
    assert db.table("stock", version=start).count() == 3
    stock.vacuum(retain_hours=0)
    with pytest.raises(skep.HistoryExpiredError):
        db.table("stock", version=start).count()
    assert stock.count() == 2
