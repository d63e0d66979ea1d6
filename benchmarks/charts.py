"""SVG charts for the manual. The same figures give the same bytes, and one file suits light and dark pages."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

_INK = "#747d88"
"""The background is the page's own, so text takes the grey that contrasts equally with white and with near-black."""
_COLOURS = ["#2f81f7", "#d9730d", "#8c959f", "#1a9e77"]
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "charts",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9.5,
    "text.parse_math": False,
    "legend.frameon": False,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.25,
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], _INK),
    "grid.color": _INK,
}


def bars(
    path: str | Path, title: str, groups: list[str], series: dict[str, list[float]], *, unit: str, log: bool = False
) -> None:
    """Horizontal bars, each labelled with its value. Every series has one value for each group."""
    with _chart(path, title, height=1.3 + len(groups) * (0.17 * len(series) + 0.14)) as axes:
        thickness = 0.8 / len(series)
        for position, ((name, values), colour) in enumerate(zip(series.items(), cycle(_COLOURS))):
            places = [group - 0.4 + thickness * (position + 0.5) for group in range(len(groups))]
            drawn = axes.barh(places, values, thickness * 0.9, label=name, color=colour, log=log)
            axes.bar_label(drawn, [_number(value) for value in values], padding=3, fontsize=8.5)
        axes.set_yticks(range(len(groups)), groups)
        axes.set_ylim(len(groups) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
        axes.margins(x=0.14)
        axes.set_xlabel(f"{unit} (log scale)" if log else unit)
        axes.xaxis.set_major_formatter(lambda value, _: _number(value))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(axis="x")


def lines(
    path: str | Path, title: str, steps: list[int], series: dict[str, list[float]], *, across: str, unit: str
) -> None:
    """One line for each series, which has one value for each step. Both axes start at zero."""
    with _chart(path, title, height=3.8) as axes:
        for (name, values), colour, marker in zip(series.items(), cycle(_COLOURS), cycle("os^D")):
            axes.plot(steps, values, label=name, color=colour, marker=marker, markersize=4)
        axes.set(xlabel=across, ylabel=unit, xlim=(0, None), ylim=(0, None))
        axes.locator_params(axis="x", integer=True, steps=[1, 2, 5, 10])
        axes.yaxis.set_major_formatter(lambda value, _: _number(value))
        axes.grid(axis="y")


@contextmanager
def _chart(path: str | Path, title: str, height: float) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7.6, height), layout="constrained")
        yield figure.subplots()
        figure.suptitle(title, fontsize=11.5, fontweight="bold")
        figure.legend(loc="outside lower center", ncols=4)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", encoding="utf-8", newline="\n") as file:
            metadata = {"Title": title, "Date": None, "Creator": None}
            figure.savefig(file, format="svg", transparent=True, metadata=metadata)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
