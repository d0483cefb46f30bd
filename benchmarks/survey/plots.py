"""The survey's plots, drawn from its rows."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from benchmarks.survey.rows import MOST_GROWTH, PEER_AIM, Row

_COLUMNS = {
    "Models, encoders and search": ("model", "encoder", "pairs"),
    "Readers and writers": ("reader", "writer"),
    "Images and commands": ("image", "command"),
}
_MARKS = {"crashed": "C", "timed out": "T", "refused": "R"}
# Text stays text and ids are fixed, so that files are small and change only with the figures.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "survey", "font.size": 8, "font.family": "sans-serif"}
_AHEAD, _BEHIND = "#2a6f97", "#d1793b"


def _panels(rows: list[Row], width: float) -> tuple[Figure, list[tuple]]:
    """A panel for each group of kinds that has rows."""
    groups = {
        title: some for title, kinds in _COLUMNS.items() if (some := [r for r in rows if r.kind in kinds])
    }
    height = max((len({row.subject for row in some}) for some in groups.values()), default=0)
    figure = Figure(figsize=(width, 1.4 + 0.15 * height), layout="constrained")
    axes = figure.subplots(1, max(1, len(groups)), squeeze=False)[0]
    for ax, title in zip(axes, groups, strict=False):
        ax.set_title(title)
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
    return figure, list(zip(axes, groups.values(), strict=False))


def peers(rows: list[Row]) -> Figure:
    """Every feature that has a peer, at 10x: from a list like the peer, or else from a store."""
    chosen = {
        row.subject: row
        for interface in ("store", "list")
        for row in rows
        if (row.shape, row.interface) == ("10x", interface) and row.their_status and row.speed
        if not row.subject.startswith("convert-")
    }
    figure, panels = _panels(list(chosen.values()), 11)
    for ax, some in panels:
        some.sort(key=lambda row: row.speed)
        speeds, places = np.array([row.speed for row in some]), range(len(some))
        ax.barh(places, speeds - 1, left=1, color=[_BEHIND if row.behind else _AHEAD for row in some])
        for place, row in enumerate(some):
            text = f" {'>' * (row.their_status != 'ok')}{row.speed:.{1 + (row.speed < 1)}f}× {row.against}"
            ax.text(max(row.speed, 1), place, text, va="center", size=7)
        ax.axvline(PEER_AIM, color="grey", linestyle=":", linewidth=0.8, zorder=0)
        ax.set(xscale="log", xlim=(min(0.5, speeds.min()), 20 * max(2, speeds.max())), ylim=(-0.6, len(some)))
        ax.set_yticks(places, [row.subject for row in some])
        ax.xaxis.set_major_formatter("{x:g}×")
        ax.minorticks_off()
    figure.supxlabel(
        f"Speed against the fastest peer. Dotted: the aim of {PEER_AIM}×. >: the peer was stopped.", size=9
    )
    return figure


def gaps(rows: list[Row]) -> Figure:
    figure, panels = _panels(rows, 12)
    for ax, some in panels:
        subjects = list(dict.fromkeys(row.subject for row in some))
        shapes = list(dict.fromkeys(row.shape for row in some))
        cases = sorted(dict.fromkeys(row.key[1:] for row in some), key=lambda case: shapes.index(case[0]))
        grid = np.full((len(subjects), len(cases)), np.nan)
        for row in some:
            y, x = subjects.index(row.subject), cases.index(row.key[1:])
            grid[y, x] = row.gap or np.nan
            if mark := _MARKS.get(row.status, "M" * row.over_budget):
                ax.text(x, y, mark, ha="center", va="center", size=7)
        colours = matplotlib.colormaps["coolwarm"].with_extremes(bad="white")
        image = ax.imshow(grid, colours, LogNorm(1 / 30, 30), aspect="auto", interpolation="none")
        ax.set_xticks(range(len(cases)), [", ".join(case) for case in cases], rotation=90)
        ax.set_yticks(range(len(subjects)), subjects)
    if panels:
        figure.colorbar(image, ax=ax, label="gap: time over the aim", format="{x:g}", shrink=0.4)
    figure.supxlabel("C: crashed. T: timed out. R: refused. M: over its memory budget.", size=9)
    return figure


def growth(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    ax, measured = figure.subplots(), [row for row in rows if row.growth]

    def place(row: Row) -> tuple[float, float]:
        return row.growth / 10 ** (row.order - 1), row.peak_mb / row.budget_mb

    for interface in dict.fromkeys(row.interface for row in measured):
        points = [place(row) for row in measured if row.interface == interface]
        ax.plot(*np.transpose(points), ".", label=interface)
    for row in {row.subject: row for row in measured if row.grows_too_fast or row.over_budget}.values():
        ax.annotate(f" {row.subject}", place(row), size=7)
    ax.axvline(MOST_GROWTH, color="grey", linestyle=":", label="most allowed")
    ax.axhline(1, color="grey", linestyle=":")
    ax.set(
        xscale="log", xlabel="growth from usual to 10x, over the job's own", ylabel="peak memory over budget"
    )
    ax.xaxis.set_major_formatter("{x:g}")
    ax.legend()
    return figure


def draw(rows: list[Row], folder: Path) -> None:
    with matplotlib.rc_context(_STYLE):
        for plot in (peers, gaps, growth):
            plot(rows).savefig(folder / f"speed-{plot.__name__}.svg", metadata={"Date": None})
