"""Training curves: each metric of the runs' histories by epoch, as in the FC paper's Figure 4."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mtsm.runs.folder import CROSS_ENTROPY, SCST, Record
from mtsm.settings.seams import METRICS

# The Okabe-Ito palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_MARKERS = "os^Dv"
_WIDTHS = 4
_LINES = {CROSS_ENTROPY: "-", SCST: "--"}

# A title, a key and its stages. SCST's `loss` is a surrogate, which need not fall.
_PANELS = [
    ("Training loss", "loss", [CROSS_ENTROPY]),
    ("Validation loss", "val_loss", list(_LINES)),
    ("SCST reward", "reward", [SCST]),
]


def colour(run: int) -> str:
    """Return the colour that identifies a run throughout the page."""
    return _COLOURS[run % len(_COLOURS)]


def draw_curves(histories: Sequence[Sequence[Record]]) -> dict[str, Markup]:
    """Return an SVG for each metric that any run has. Epochs are numbered across both stages."""
    plots = {}
    scores = [(f"Validation {name}", f"val_{name}", list(_LINES)) for name in METRICS]
    for title, key, stages in _PANELS + scores[::-1]:
        figure = Figure(figsize=(3.6, 2.5))
        axes = figure.add_axes((0.15, 0.18, 0.82, 0.78), xlabel="Epoch")
        for run, history in enumerate(histories):
            # Where runs agree, each lies on a wider one with larger, hollow markers, so all show.
            later = min(len(histories) - 1 - run, _WIDTHS - 1)
            look: dict[str, Any] = {
                "c": colour(run),
                "lw": 1.2 + 2 * later,
                "ms": 3 + 3.5 * later,
                "mfc": "none",
            }
            for stage in stages:
                points = {
                    x: r[key] for x, r in enumerate(history, 1) if r["stage"] == stage and key in r
                }
                if points:
                    style = _MARKERS[run % len(_MARKERS)] + _LINES[stage]
                    axes.plot(list(points), list(points.values()), style, **look)
        if axes.lines:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(axis="y", color="#e3e6eb")
            plots[title] = _svg(figure, title)
    return plots


def _svg(figure: Figure, salt: str) -> Markup:
    """The figure holds only numbers and mtsm's fixed labels, so it needs no escaping."""
    file, no_metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": salt}):
        figure.savefig(file, format="svg", metadata=no_metadata, transparent=True)
    return Markup(file.getvalue()[file.getvalue().index("<svg") :])
