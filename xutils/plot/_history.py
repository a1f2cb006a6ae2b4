"""The plot of a training run's history."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from xutils._util import is_number
from xutils.plot._axes import axes_for, set_label, with_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def history(
    entries: Iterable[Mapping[str, Any]], *names: str, x: str = "step", ax: "Axes | None" = None
) -> "Axes":
    """Plot a run's history.

    Args:
        entries: Dicts of values, as `RunFolder.history()` gives them.
        *names: The values to plot; by default every number.
        x: The key of the horizontal axis. An entry without that key is plotted at its index.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    entries = list(entries)
    numeric = {k: None for entry in entries for k, v in entry.items() if k != x and is_number(v)}
    missing = [name for name in names if name not in numeric]
    if missing or not numeric:
        detail = f" under {missing}; it has {list(numeric)}" if missing else " to plot"
        raise ValueError(f"the history has no numbers{detail}")
    ax = axes_for(ax, xlabel=x, ylabel=names[0] if len(names) == 1 else "")
    for name in names or numeric:
        points = [(row.get(x, i), row[name]) for i, row in enumerate(entries) if name in row]
        steps, values = np.array(points, dtype=float).T
        set_label(ax.plot(steps, values, marker="." if len(points) < 50 else None), name)
    ax.grid(alpha=0.3)
    return with_legend(ax)
