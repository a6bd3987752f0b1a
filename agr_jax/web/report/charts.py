"""Charts as inline SVG. They take the page's colours, so one drawing serves light and dark."""

import io
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

Series = Mapping[str, Sequence[tuple[float, float]]]  # name -> points

# matplotlib draws in these stand-in colours, which are then replaced by the `_VARIABLES` of style.css.
_INK, _GRID, *_LINES = _STAND_INS = [f"#00000{digit}" for digit in range(1, 7)]
_VARIABLES = ("muted", "rule", "line-1", "line-2", "line-3", "line-4")
# Lines differ in dashes and markers too, for readers who cannot tell the colours apart.
_LOOKS = list(zip(_LINES, ("-", "--", ":", "-."), "os^D", strict=True))
_MOST_MARKERS = 15  # on one line
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": _GRID,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
}


class Chart(NamedTuple):
    title: str
    svg: Markup


def _drawn(title: str, size: tuple[float, float], draw: Callable[[Any], None]) -> Chart:
    out = io.StringIO()
    with matplotlib.rc_context():
        matplotlib.rcdefaults()  # The user's matplotlibrc could bring in other colours.
        matplotlib.rcParams.update(_STYLE | {"svg.hashsalt": title})  # The salt gives each chart its own ids.
        figure = Figure(size, layout="constrained")
        draw(figure.subplots())
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(out, format="svg", transparent=True, metadata=no_metadata)
    svg = "<svg" + out.getvalue().partition("<svg")[2]
    svg = re.sub(r' xmlns(:\w+)?="[^"]*"|(?<=<g) id="[^"]*"|<style.*?</style>', "", svg)
    svg = re.sub(r"font-family: [^;\"]*;? ?", "", svg)  # The chart then inherits the page's font.
    for stand_in, variable in zip(_STAND_INS, _VARIABLES, strict=True):
        svg = svg.replace(f": {stand_in}", f": var(--{variable})")
    return Chart(title, Markup(svg))  # matplotlib has already escaped the text in it.


def lines(title: str, series: Series, across: str, fractions: bool = False) -> Chart:
    """Draws a line chart. `across` names the x axis: "step", or a share. `fractions` sets y to 0 to 100%."""

    def draw(axes: Any) -> None:
        for (name, points), (colour, dashes, marker) in zip(series.items(), cycle(_LOOKS)):
            look = {"marker": marker, "markersize": 3.5, "markevery": 1 + len(points) // _MOST_MARKERS}
            axes.plot(*zip(*points, strict=True), color=colour, linestyle=dashes, label=name, **look)
        axes.set_xlabel(across)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=across == "step"))
        if fractions:
            axes.set_ylim(-0.03, 1.03)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if across != "step":
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        if len(series) > 1:
            axes.figure.legend(loc="outside upper left", ncols=2, columnspacing=1, borderaxespad=0)

    return _drawn(title, (3.4, 2.5 if fractions else 1.9), draw)


def spreads(title: str, groups: Mapping[str, tuple[float, float | None, Sequence[float]]]) -> Chart:
    """Draws a row for each group of fractions: their mean, a bar of ± one sd, and a tick for each."""

    def draw(axes: Any) -> None:
        for row, (mean, deviation, values) in enumerate(groups.values()):
            axes.plot(values, [row] * len(values), "|", color=_LINES[1], markersize=11)
            axes.errorbar(mean, row, xerr=deviation or 0, fmt="o", color=_LINES[0], markersize=4.5)
        names = [name if len(name) <= 40 else f"{name[:19]}…{name[-20:]}" for name in groups]
        axes.set_yticks(range(len(groups)), names)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set_xlim(right=min(axes.get_xlim()[1], 1.005))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.set_ylim(len(groups) - 0.5, -0.5)

    return _drawn(title, (5.2, 0.6 + 0.27 * len(groups)), draw)
