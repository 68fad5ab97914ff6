"""Makes the inputs from lineitem, and works out every right answer with Polars alone."""

from __future__ import annotations

import json
import random
import sys
from pathlib import Path

import plan
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq


def digest(rows: pa.Table | pl.DataFrame) -> list[object]:
    """The columns, the row count and a sum of row hashes, which no order of rows changes."""
    total = 0
    for start in range(0, len(rows), 1 << 20):
        part = pl.DataFrame(rows.slice(start, 1 << 20))
        total += part.hash_rows().cast(pl.Int128).sum()
    names = rows.column_names if isinstance(rows, pa.Table) else rows.columns
    return [names, len(rows), total]


def read(data: Path, name: str) -> pa.Table:
    with pa.OSFile(str(data / f"{name}.arrow")) as file:
        return pa.ipc.open_file(file).read_all()


def prepare(data: Path) -> None:
    lineitem = pq.read_table(data / "lineitem.parquet")
    # Every engine gets the Arrow types that all of them know.
    fields = [
        (field.name, pa.string() if pa.types.is_string_view(field.type) else field.type)
        for field in lineitem.schema
    ]
    schema = pa.schema(fields)

    def save(name: str, rows: pa.Table) -> None:
        with pa.ipc.new_file(data / f"{name}.arrow", schema) as file:
            file.write_table(rows.cast(schema))

    save("lineitem", lineitem)
    table = loaded = pl.DataFrame(lineitem)
    draw = random.Random(1)
    orders = [table["l_orderkey"][draw.randrange(len(table))] for _ in range(plan.LOOKUPS)]
    answers: dict[str, object] = {
        "load": digest(table),
        "filter": digest(table.filter(pl.sql_expr(plan.FILTER)).select(plan.FILTER_COLUMNS)),
        "lookup": [[order, digest(table.filter(l_orderkey=order))] for order in orders],
        "commit": digest(table.head(10 * plan.COMMITS)),
    }

    def merge(name: str, count: int, new: int) -> None:
        nonlocal table
        rows = loaded[draw.sample(range(len(loaded)), count)].with_columns(
            l_comment=pl.lit(f"{name} ") + pl.col("l_comment"),
            l_linenumber=pl.col("l_linenumber") + (pl.int_range(count) < new).cast(pl.Int32) * 10,
        )
        save(name, rows.rechunk().to_arrow())
        table = pl.concat([table.join(rows, on=plan.KEY, how="anti"), rows])

    for number in range(plan.SMALL_MERGES):
        merge(f"merge-small-{number}", 100, 0)
    answers["merge-small"] = digest(table)
    merge("merge-large", len(loaded) // 100, len(loaded) // 500)
    answers["merge-large"] = digest(table)
    answers["delete"] = digest(table.filter(~pl.sql_expr(plan.DELETE)))
    save("commits", lineitem.slice(0, 10 * plan.COMMITS))
    (data / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    prepare(Path(sys.argv[1]))
