"""Plots of systems' results with their intervals."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from xutils._util import is_number
from xutils.plot._axes import LITERAL, axes_for, set_label, with_legend
from xutils.reports import ARROWS, Result, result_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def error_bars(reports: Mapping[str, Any], *metrics: str, ax: "Axes | None" = None) -> "Axes":
    """Plot values with their confidence intervals, or a comparison's differences around zero.

    An interval is a solid bar. Several seeds of a system show as their mean, with a dashed bar of
    one sample standard deviation to each side. What cannot be drawn, such as NaN or a count of
    undefined resamples, is written in its row.

    Args:
        reports: A report, a comparison, or a dict from each system's name to its report or to a
            list with a report for each seed.
        *metrics: The results to plot, from the top down. By default all, except for curves,
            matrices and arrays of more than 32 entries.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    grid = result_grid(reports, metrics)
    systems = grid.systems
    numeric = [{n: r for n, r in s.results.items() if is_number(r.value)} for s in systems]
    names = [name for name in grid.names if any(name in results for results in numeric)]
    if not names:
        raise ValueError(f"found no numbers to plot, only the text of {grid.names}")
    is_new = ax is None
    ax = axes_for(ax, xlabel="difference (b - a)" if grid.is_of_differences else "value", ylabel="")
    if any(result.is_comparison for results in numeric for result in results.values()):
        ax.axvline(0, color="grey", linestyle=":", linewidth=1)
    for i, (system, results) in enumerate(zip(systems, numeric, strict=True)):
        shift = 0.7 * ((i + 0.5) / len(systems) - 0.5)
        by_height = {y + shift: results[n] for y, n in enumerate(names) if n in results}
        seeds = f" (mean ± sample s.d. of {system.seeds} seeds)" if system.seeds > 1 else ""
        _draw_bars(ax, system.name + seeds, by_height)
    _label_rows(ax, names, max(0.25, 0.15 * len(systems)) if is_new else None)
    # The legend goes above the axes, since matplotlib's automatic placement ignores the bars.
    return with_legend(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)


def ranking(
    reports: Mapping[str, Any],
    metric: str,
    *,
    higher_is_better: bool | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot systems from the best down, each with its confidence interval.

    Several seeds show as in `error_bars`. Two intervals may overlap although `compare` finds a
    difference, since a paired test is more precise.

    Args:
        reports: A dict from each system's name to its report or to a list of seeds. In a single
            report, the entries under `metric`, such as slices or players, are ranked instead.
        metric: The result to rank by.
        higher_is_better: By default the metric's tag. It is required if the metric has none.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    grid = result_grid(reports, [metric])
    if grid.is_named and len(grid.names) > 1:
        raise ValueError(f"{metric!r} has several results: name one of {grid.names!r:.300}")
    rows = [
        (
            system.name if grid.is_named else name.removeprefix(f"{metric}/"),
            system.results.get(name),
        )
        for system in grid.systems
        for name in grid.names
    ]
    ranked = [(label, x) for label, x in rows if x is not None and is_number(x.value)]
    if lacking := [label for label, x in rows if x is None or not is_number(x.value)]:
        raise ValueError(f"{lacking} have no number for {metric!r}: leave them out")
    tags = set(map(grid.higher_is_better, grid.names))
    if higher_is_better is None and len(tags) == 1:
        (higher_is_better,) = tags
    if not isinstance(higher_is_better, bool):
        raise ValueError(f"{metric!r} has no single direction: pass higher_is_better=True or False")
    sign = -1 if higher_is_better else 1
    ranked.sort(key=lambda row: np.nan_to_num(sign * row[1].value, nan=np.inf))
    is_new = ax is None
    ax = axes_for(ax, xlabel=metric + ARROWS[higher_is_better], ylabel="")
    for has_seeds, label in ((False, ""), (True, "mean ± sample s.d. over seeds")):
        own = {float(y): x for y, (_, x) in enumerate(ranked) if ("std" in x.parts) == has_seeds}
        if own:
            _draw_bars(ax, label, own)
    _label_rows(ax, [label for label, _ in ranked], 0.25 if is_new else None)
    return with_legend(ax, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)


def _label_rows(ax: "Axes", labels: Sequence[str], row_height: float | None) -> None:
    """Label the rows from the top down. `row_height`, in inches, resizes the figure."""
    if row_height is not None:
        height = 1 + len(labels) * row_height
        cast("Figure", ax.figure).set_figheight(min(max(height, 2.5), 100))
    ax.set_yticks(range(len(labels)), labels, **LITERAL)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.grid(axis="x", alpha=0.3)


def _draw_bars(ax: "Axes", label: str, by_height: Mapping[float, Result]) -> None:
    """Draw each bar between its two ends, since an interval need not contain its value."""
    values = [result.value for result in by_height.values()]
    (points,) = ax.plot(values, list(by_height), linestyle="none", marker="o", markersize=4)
    set_label([points], label)
    colour = points.get_color()
    for height, result in by_height.items():
        value, parts, ends = result.value, result.parts, []
        if "std" in parts:
            ends = [value - parts["std"], value + parts["std"]]
        elif result.has_interval:
            ends = [parts["low"], parts["high"]]
        # Write a non-finite value or interval as text, or the point would look exact.
        notes = [] if np.isfinite(value) else [str(value)]
        if ends and np.isfinite(ends).all():
            ax.hlines(
                height, *ends, color=colour, linestyle="dashed" if "std" in parts else "solid"
            )
        elif result.has_interval:
            notes.append(f"[{ends[0]:.4g}, {ends[1]:.4g}]")
        if text := " ".join([*notes, result.caveat]).strip():
            place = ax.get_yaxis_transform()
            ax.text(0.01, height, text, transform=place, color=colour, size="x-small", va="bottom")
