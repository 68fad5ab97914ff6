"""Draws Skep's warm ratios to the best open peer, a panel for each table."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from plan import ROWS
from report import OPEN, Figures, line, ratio_of

BARS = [("skep", "Skep", "#e0a030", -0.2), ("skep-key", "Skep, with a primary key", "#7a4e10", 0.2)]


def draw(tables: dict[str, Figures], target: Path) -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "race", "font.size": 9}
    figure, [panels] = plt.subplots(
        ncols=len(tables), sharex=True, sharey=True, squeeze=False, figsize=(10, 4.4)
    )
    for panel, (name, figures) in zip(panels, tables.items(), strict=True):
        for own, label, color, shift in BARS:
            every = [ratio_of(line(figures, row, "warm"), own, OPEN) for row in ROWS]
            ratios = {place + shift: ratio for place, ratio in enumerate(every) if ratio}
            widths = [ratio - 1 for ratio in ratios.values()]
            bars = panel.barh(list(ratios), widths, 0.4, left=1, color=color, label=label)
            labels = [f"{ratio:.{ratio < 10:d}f}" for ratio in ratios.values()]
            panel.bar_label(bars, labels, padding=2, fontsize=7)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.axvline(2, color="gray", linewidth=0.8, linestyle=":", zorder=0)
        panel.set(title=name, xscale="log")
        panel.set_xticks([1, 2, 5, 10, 50], ["1x", "2x", "5x", "10x", "50x"])
        panel.minorticks_off()
        panel.margins(x=0.12)
        panel.spines[["top", "right", "left"]].set_visible(False)
    panels[0].set_yticks(range(len(ROWS)), [row.title for row in ROWS.values()])
    panels[0].invert_yaxis()
    figure.suptitle("Times faster than the best of delta-rs, Lance, DuckLake and pyiceberg")
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="lower center", ncols=2, frameon=False
    )
    figure.tight_layout(rect=(0, 0.05, 1, 1))
    figure.savefig(target, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
