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
    "filter": Row("Three columns, one year", "load"),
    "lookup": Row("One `l_orderkey`", "load"),
    "merge-small": Row("MERGE 100 rows", "load", True),
    "merge-large": Row("MERGE 1%", "merge-small", True),
    "delete": Row("DELETE 1%", "merge-large", True),
    "scan-changed": Row("Scan after those", "delete"),
    "compact": Row("Major compaction", "delete"),
    "commit": Row("Commit 10 rows"),
    "scan-commits": Row("Scan after 300 commits"),
}

KEY = ["l_orderkey", "l_linenumber"]
FILTER_COLUMNS = ["l_quantity", "l_extendedprice", "l_discount"]
FILTER = "l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'"
DELETE = "l_partkey % 100 = 7"
SMALL_MERGES = 5
LOOKUPS = 21
COMMITS = 300
