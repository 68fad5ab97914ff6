"""The first rows of a result, for a terminal or a notebook. Values only ever show as text."""

from __future__ import annotations

import unicodedata

from ._native import Rows

_ROWS = 10
_COLUMNS = 20
_CHARACTERS = 40


def _preview(rows: Rows) -> tuple[list[list[str]], str]:
    """The names, the types and the first rows, and a line on what is left out."""
    columns, chunk = rows.columns(), rows.cursor().read(_ROWS + 1)
    lines = [*zip(*columns, strict=True), *chunk.texts(_ROWS)] if columns else [(), ()]
    cells = [[_shown(cell) for cell in line[:_COLUMNS]] for line in lines]
    note = f"{len(chunk)} row" + "s" * (len(chunk) != 1)
    if len(chunk) > _ROWS:
        note = f"the first {_ROWS} rows"
    if len(columns) > _COLUMNS:
        note += f", {_COLUMNS} of {len(columns)} columns"
    return cells, note


def _shown(cell: str | None) -> str:
    if cell is None:
        return "NULL"
    return printable(cell[:_CHARACTERS]) + "…" * (len(cell) > _CHARACTERS)


def printable(raw: str) -> str:
    """Spells out the characters that a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in raw)


def _width(cell: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in cell
    )


def text(rows: Rows) -> str:
    cells, note = _preview(rows)
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    cells.insert(2, ["-" * width for width in widths])
    padded = (
        (cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True))
        for line in cells
    )
    return "\n".join([*("  ".join(line).rstrip() for line in padded), f"({note})"])


def html(rows: Rows) -> str:
    from html import escape

    (names, types, *body), note = _preview(rows)

    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    # The classes keep a notebook from reading dollar signs as mathematics.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<thead>{line('th', names)}{line('td', types)}</thead>"
        f"<tbody>{''.join(line('td', cells) for cells in body)}</tbody>"
        f"</table><small>{note}</small>"
    )
