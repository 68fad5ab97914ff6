"""Makes the inputs from a table, and works out every right answer with Polars alone."""

from __future__ import annotations

import json
import random
import sys
from pathlib import Path

import plan
import polars as pl
import pyarrow as pa
from digest import digest
from tables import TABLES


def prepare(name: str, scale: float, data: Path) -> None:
    course, made = plan.COURSES[name], TABLES[name](data, scale)

    def save(name: str, rows: pa.Table) -> None:
        with pa.ipc.new_file(data / f"{name}.arrow", made.schema) as file:
            file.write_table(rows.cast(made.schema), max_chunksize=1 << 17)

    save("load", made)
    table = loaded = pl.DataFrame(made)
    draw = random.Random(1)
    column = table[course.lookup_column]
    values = [column[draw.randrange(len(table))] for _ in range(plan.LOOKUPS)]
    lookups = [f"{course.lookup_column} = {value!r}" for value in values]
    answers: dict[str, object] = {
        "load": digest(table),
        "filter": digest(table.filter(pl.sql_expr(course.filter)).select(course.filter_columns)),
        "lookup": [[lookup, digest(table.filter(pl.sql_expr(lookup)))] for lookup in lookups],
        "commit": digest(table.head(10 * plan.COMMITS)),
    }

    def merge(name: str, count: int, new: int) -> None:
        nonlocal table
        last, is_new = course.key[-1], pl.int_range(count) < new
        rows = loaded[draw.sample(range(len(loaded)), count)].with_columns(
            (pl.lit(f"{name} ") + pl.col(course.changed_column)).alias(course.changed_column),
            pl.when(is_new).then(pl.sql_expr(course.new_key)).otherwise(last).alias(last),
        )
        save(name, rows.rechunk().to_arrow())
        table = pl.concat([table.join(rows, on=course.key, how="anti"), rows])

    for number in range(plan.SMALL_MERGES):
        merge(f"merge-small-{number}", 100, 0)
    answers["merge-small"] = digest(table)
    merge("merge-large", len(loaded) // 100, len(loaded) // 500)
    answers["merge-large"] = digest(table)
    answers["delete"] = digest(table.filter(~pl.sql_expr(course.delete)))
    save("commits", made.slice(0, 10 * plan.COMMITS))
    (data / "answers.json").write_text(json.dumps(answers))


if __name__ == "__main__":
    prepare(sys.argv[1], float(sys.argv[2]), Path(sys.argv[3]))
