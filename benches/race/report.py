"""The figures as Markdown tables."""

from __future__ import annotations

from typing import Any, TypeAlias

from plan import ENTRANTS, ROWS

Figures: TypeAlias = dict[str, dict[str, dict[str, Any]]]
"""By engine, then by row."""

# A ratio's title, Skep's entrant, and the peers whose best it is held against.
OPEN = [name for name, entrant in ENTRANTS.items() if entrant.open_format]
RATIOS = [
    ("Against best open", "skep", OPEN),
    ("Key, against best open", "skep-key", OPEN),
    ("Against DuckDB", "skep", ["duckdb"]),
    ("Key, against DuckDB's", "skep-key", ["duckdb-key"]),
]


def ratio_of(values: dict[str, float], own: str, peers: list[str]) -> float | None:
    """The best peer's figure over that of ``own``."""
    best = min((values[peer] for peer in peers if peer in values), default=None)
    return best / values[own] if best is not None and own in values else None


def line(figures: Figures, row: str, field: str, factor: float = 1) -> dict[str, float]:
    return {name: rows[row][field] * factor for name, rows in figures.items() if row in rows}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def table(title: str, lines: list[tuple[str, dict[str, float]]], with_ratios: bool = True) -> str:
    engines = [name for name in ENTRANTS if any(name in values for _, values in lines)]
    ratios = [
        (heading, own, peers)
        for heading, own, peers in RATIOS
        if with_ratios and own in engines and set(peers) & set(engines)
    ]
    head = [title, *(ENTRANTS[name].title for name in engines), *(ratio[0] for ratio in ratios)]
    body = [head, ["---", *["--:"] * (len(head) - 1)]]
    for label, values in lines:
        cells = [label, *(number(values[name]) if name in values else "" for name in engines)]
        for _, own, peers in ratios:
            ratio = ratio_of(values, own, peers)
            cells.append("" if ratio is None else f"{ratio:.2f}x" + " **loss**" * (ratio < 1))
        body.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in body)


def section(name: str, figures: Figures) -> list[str]:
    def lines(field: str, factor: float = 1) -> list[tuple[str, dict[str, float]]]:
        every = [(row.title, line(figures, name, field, factor)) for name, row in ROWS.items()]
        return [(title, values) for title, values in every if values]

    size = [("On disk, MB", values)] if (values := line(figures, "load", "disk_mb")) else []
    wrong = [
        f"{ENTRANTS[engine].title} gave other rows than expected in *{ROWS[row].title}*."
        for engine, rows in figures.items()
        for row, measured in rows.items()
        if measured.get("wrong")
    ]
    return [
        f"## {name}",
        table("Warm, ms", lines("warm", 1000) + size),
        table("First run, ms", lines("first", 1000)),
        table("Peak memory added, MB", lines("memory_mb"), with_ratios=False),
        *wrong,
    ]


def report(tables: dict[str, Figures]) -> str:
    versions = {
        f"{ENTRANTS[name].title.removesuffix(', key')} {row['version']}": None
        for figures in tables.values()
        for name, rows in figures.items()
        for row in rows.values()
    }
    return "\n\n".join(
        [
            "# The race's figures",
            "`python3 benches/race --publish` writes this page, and [benchmarks.md](benchmarks.md) "
            "has the method.\nA ratio is the peer's figure over Skep's.",
            f"Versions: {', '.join(versions)}.",
            *(part for name, figures in tables.items() for part in section(name, figures)),
        ]
    )
