"""Axes and legends whose labels are shown as they are, never as math."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakSet

from xutils._util import require

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

MAX_LABELS = 20
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_LABELLED: "WeakSet[Artist]" = WeakSet()
"""The artists labelled by this module, whose labels the legend must show literally."""


def axes_for(ax: "Axes | None", xlabel: str, ylabel: str, **settings: Any) -> "Axes":
    if ax is None:
        pyplot = require("matplotlib.pyplot", extra="plot")
        ax = cast("Axes", pyplot.subplots(layout="constrained")[1])
    ax.set(**settings)
    ax.set_xlabel(xlabel, **LITERAL)
    ax.set_ylabel(ylabel, **LITERAL)
    return ax


def set_label(lines: Sequence["Artist"], text: str) -> None:
    if text:
        lines[0].set_label(text)
        _LABELLED.add(lines[0])


def with_legend(ax: "Axes", **placement: Any) -> "Axes":
    """Add a legend with literal labels: matplotlib hides a leading _ and reads $ as math."""
    shown, _ = ax.get_legend_handles_labels()
    handles = [artist for artist in ax.get_children() if artist in _LABELLED or artist in shown]
    # Containers, such as bar charts, are not among the children.
    handles += [handle for handle in shown if handle not in handles]
    if 0 < len(handles) <= MAX_LABELS:
        legend = ax.legend(handles, [""] * len(handles), fontsize="small", **placement)
        for handle, text in zip(handles, legend.get_texts(), strict=True):
            text.set(text=handle.get_label(), **(LITERAL if handle in _LABELLED else {}))
    return ax
