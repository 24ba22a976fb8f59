"""Draw a ladder."""

from itertools import cycle
from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from .ladder import Ladder

FORMATS = sorted(FigureCanvasBase.get_supported_filetypes())


def draw(ladder: Ladder, path: Path) -> None:
    """Time against size, both on log scales, with a line for each target."""
    figure = Figure(figsize=(7.5, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    drawn = [climb for climb in ladder.climbs if climb.rungs]
    for climb, marker in zip(drawn, cycle("osD^vP*X")):
        sizes, times, _ = zip(*climb.rungs, strict=True)
        axes.loglog(sizes, times, marker=marker, ms=5, label=climb.target.replace("$", r"\$"))
    ticks = sorted({rung.size for climb in drawn for rung in climb.rungs})
    axes.set_xticks(ticks, [str(size) for size in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(EngFormatter(unit="s"))
    axes.set(title=ladder.title, xlabel="n", ylabel="time of one call (lower is faster)")
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path)
