"""Who runs, and what."""

from __future__ import annotations

from typing import NamedTuple


class Entrant(NamedTuple):
    title: str
    open_format: bool = False
    """Whether it is a peer that Skep's ratio is taken against."""
    lacks: tuple[str, ...] = ()
    """The rows that it does not run."""


ENTRANTS = {
    "skep": Entrant("Skep"),
    "skep-key": Entrant("Skep, key"),
    "delta": Entrant("delta-rs", True, ("compact",)),
    "lance": Entrant("Lance", True),
    "ducklake": Entrant("DuckLake", True),
    "iceberg": Entrant(
        "pyiceberg", True, ("merge-small", "merge-large", "delete", "scan-changed", "compact")
    ),
    "duckdb": Entrant("DuckDB", lacks=("compact",)),
    "duckdb-key": Entrant("DuckDB, key", lacks=("compact",)),
}


class Row(NamedTuple):
    title: str
    after: str | None = None
    """The row whose table it starts from."""
    keeps_table: bool = False


ROWS = {
    "load": Row("Load", None, True),
    "scan": Row("Scan everything", "load"),
    "filter": Row("Three columns, filtered", "load"),
    "lookup": Row("Look up one value", "load"),
    "merge-small": Row("MERGE 100 rows", "load", True),
    "merge-large": Row("MERGE 1%", "merge-small", True),
    "delete": Row("DELETE 1%", "merge-large", True),
    "scan-changed": Row("Scan after those", "delete"),
    "compact": Row("Major compaction", "delete"),
    "commit": Row("Commit 10 rows"),
    "scan-commits": Row("Scan after 300 commits"),
}


class Course(NamedTuple):
    """What the rows do with one table. Expressions are in SQL that every engine reads."""

    key: list[str]
    filter_columns: list[str]
    filter: str
    lookup_column: str
    delete: str
    changed_column: str
    """The text that a MERGE changes."""
    new_key: str
    """A value for the key's last column that no row has."""


COURSES = {
    "lineitem": Course(
        key=["l_orderkey", "l_linenumber"],
        filter_columns=["l_quantity", "l_extendedprice", "l_discount"],
        filter="l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'",
        lookup_column="l_orderkey",
        delete="l_partkey % 100 = 7",
        changed_column="l_comment",
        new_key="l_linenumber + 10",
    ),
    "events": Course(
        key=["request"],
        filter_columns=["seen", "price", "city"],
        filter="status <> 200 AND sent > 500",
        lookup_column="request",
        delete="id % 100 = 7",
        changed_column="url",
        new_key="reverse(request)",
    ),
    "profiles": Course(
        key=["account"],
        filter_columns=["name", "spend_3", "rate_9"],
        filter="count_5 > 40 AND day_10 >= DATE '2013-01-01'",
        lookup_column="account",
        delete="account % 200 = 8",
        changed_column="name",
        new_key="account + 1",
    ),
}

SMALL_MERGES = 5
LOOKUPS = 11
COMMITS = 300
