"""Draws docs/speed.svg from the table in docs/reference/benchmarks.md#answers-and-batches.

python scripts/speed_chart.py [OUT]
"""

import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

DOCS = Path(__file__).resolve().parent.parent / "docs"
COLUMNS = ("One probe", "64 at a time")
#: The table's row, its label, and its colour.
BARS = (
    ("numpy, plaintext float32 product", "numpy, in the clear", "#8c959f"),
    ("`ids`", "Veilmatch, each server", "#1f6feb"),
    ("`ids`, compact", "at compact precision", "#79b8ff"),
)


def read_table() -> dict[str, dict[str, str]]:
    """Each row's cells, by the row's first cell and then by the column's heading."""
    page = (DOCS / "reference" / "benchmarks.md").read_text(encoding="utf-8")
    section = page.partition("\n## Answers and batches\n")[2]
    table = next(part for part in section.split("\n\n") if part.startswith("|"))
    head, _, *rows = ([cell.strip() for cell in it.split("|")[1:-1]] for it in table.splitlines())
    return {row[0]: dict(zip(head, row, strict=True)) for row in rows}


def draw(table: dict[str, dict[str, str]]) -> Figure:
    figure = Figure(figsize=(8, 2.6), layout=ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.15))
    figure.suptitle(
        "A search of 1,000,000 templates of 512 entries: online CPU time for each probe"
    )
    rows, labels, colours = zip(*BARS, strict=True)
    panels = figure.subplots(1, len(COLUMNS), sharey=True)
    for axes, column in zip(panels, COLUMNS, strict=True):
        times = [float(table[row][column]) for row in rows]
        bars = axes.barh(labels, times, color=colours, height=0.65)
        axes.bar_label(bars, [f"{time:.0f} ms" for time in times], padding=4)
        title = column if column == COLUMNS[0] else f"{column}, on its own scale"
        axes.set_title(title, loc="left", fontsize="medium", fontweight="bold")
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(length=0, pad=6, labelbottom=False)
        axes.margins(x=0.25)
    panels[0].invert_yaxis()
    return figure


def main() -> None:
    out = Path(sys.argv[1]) if sys.argv[1:] else DOCS / "speed.svg"
    # The same table then gives the same file, with its labels as text.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "veilmatch"}):
        draw(read_table()).savefig(out, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
