"""Plots of results, with matplotlib (the extra `plot`). Each draws on `ax` or a new figure."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakSet

import numpy as np

from xutils._util import args_from, flatten_names, is_number, require
from xutils.backend import Array, to_numpy
from xutils.reports import ARROWS, Result, result_grid

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = [
    "confusion_matrix",
    "error_bars",
    "history",
    "precision_recall_curve",
    "ranking",
    "reliability_diagram",
    "roc_curve",
]

_MAX_LABELS = 20
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_LABELLED: "WeakSet[Artist]" = WeakSet()
"""The artists labelled by this module, whose labels the legend must show literally."""


def confusion_matrix(
    matrix: Array,
    *,
    class_names: Sequence[str] | None = None,
    normalize: bool = False,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a confusion matrix.

    Args:
        matrix: The result of `ConfusionMatrix`.
        class_names: A label for each class.
        normalize: Whether to divide each row by the total of its true class.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    counts = to_numpy(matrix)
    if counts.ndim != 2 or counts.shape[0] != counts.shape[1]:
        raise ValueError(
            f"the matrix has shape {counts.shape}, but must be square: index a multilabel or "
            "grouped result to select one matrix"
        )
    names = _names(class_names, len(counts))
    if normalize:
        totals = counts.sum(axis=1, keepdims=True)
        counts = counts / np.where(totals > 0, totals, np.nan)

    ax = _axes(ax, xlabel="predicted class", ylabel="true class")
    image = ax.imshow(counts, cmap="Blues", vmin=0, vmax=1 if normalize else None)
    if len(counts) > _MAX_LABELS:
        ax.figure.colorbar(image, ax=ax)
        return ax
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(names)), names, **({} if class_names is None else slant), **_LITERAL)
    ax.set_yticks(range(len(names)), names, **_LITERAL)
    font_size = min(10, 75 / len(counts))
    for (row, column), value in np.ndenumerate(counts):
        text = f"{value:.2f}" if normalize else f"{value:.0f}" if value % 1 == 0 else f"{value:.3g}"
        colour = "white" if value > image.get_clim()[1] / 2 else "black"
        ax.text(column, row, text, color=colour, ha="center", va="center", size=font_size)
    return ax


def precision_recall_curve(
    result: Mapping[str, Any],
    name: str | None = None,
    *,
    class_names: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the curves of `PrecisionRecallCurve`.

    Args:
        result: The metric's result, or a `Report` that has it.
        name: The metric's name in the report, needed only if the report has several such metrics.
        class_names: A label for each class.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    curves = _labelled(_curves(result, name, "recall", "precision"), class_names)
    ax = _unit_square(ax, "recall", "precision")
    for label, (recall, precision) in curves:
        _label(ax.step(recall, precision, where="pre"), label)  # these steps enclose the AP
    return _with_legend(ax)


@args_from(precision_recall_curve)
def roc_curve(
    result: Mapping[str, Any],
    name: str | None = None,
    *,
    class_names: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the curves of `ROCCurve`.

    Returns:
        The axes.
    """
    curves = _labelled(_curves(result, name, "fpr", "tpr"), class_names)
    ax = _unit_square(ax, "false positive rate", "true positive rate", diagonal=True)
    for label, (fpr, tpr) in curves:
        _label(ax.plot(fpr, tpr), label)
    return _with_legend(ax)


@args_from(precision_recall_curve)
def reliability_diagram(
    result: Mapping[str, Any], name: str | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot accuracy against confidence from `ReliabilityCurve`, over each bin's share of samples.

    Returns:
        The axes.
    """
    curves = _curves(result, name, "confidence", "accuracy", "share")
    ax = _unit_square(ax, "confidence", "accuracy", diagonal=True)
    for label, (confidence, accuracy, share) in curves.items():
        filled = share > 0
        (line,) = ax.plot(confidence[filled], accuracy[filled], marker="o")
        _label([line], label or "accuracy")
        edges = np.linspace(0, 1, len(share) + 1)
        ax.stairs(
            share, edges, fill=True, alpha=0.2, color=line.get_color(), label="share of samples"
        )
    return _with_legend(ax)


def error_bars(reports: Mapping[str, Any], *metrics: str, ax: "Axes | None" = None) -> "Axes":
    """Plot values with their confidence intervals, or a comparison's differences around zero.

    Several seeds of a system show as their mean, with a dashed bar of one sample standard
    deviation to each side.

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
    ax = _axes(ax, xlabel="difference (b - a)" if grid.is_of_differences else "value", ylabel="")
    if any(result.is_comparison for results in numeric for result in results.values()):
        ax.axvline(0, color="grey", linestyle=":", linewidth=1)
    for i, (system, results) in enumerate(zip(systems, numeric, strict=True)):
        shift = 0.7 * ((i + 0.5) / len(systems) - 0.5)
        by_height = {y + shift: results[n] for y, n in enumerate(names) if n in results}
        seeds = f" (mean ± sample s.d. of {system.seeds} seeds)" if system.seeds > 1 else ""
        _draw_bars(ax, system.name + seeds, by_height)
    _label_rows(ax, names, max(0.25, 0.15 * len(systems)) if is_new else None)
    # The legend goes above the axes, since matplotlib's automatic placement ignores the bars.
    return _with_legend(ax, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)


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
    ax = _axes(ax, xlabel=metric + ARROWS[higher_is_better], ylabel="")
    for has_seeds, label in ((False, ""), (True, "mean ± sample s.d. over seeds")):
        own = {float(y): x for y, (_, x) in enumerate(ranked) if ("std" in x.parts) == has_seeds}
        if own:
            _draw_bars(ax, label, own)
    _label_rows(ax, [label for label, _ in ranked], 0.25 if is_new else None)
    return _with_legend(ax, loc="lower left", bbox_to_anchor=(0, 1), frameon=False)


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
    ax = _axes(ax, xlabel=x, ylabel=names[0] if len(names) == 1 else "")
    for name in names or numeric:
        points = [(row.get(x, i), row[name]) for i, row in enumerate(entries) if name in row]
        steps, values = np.array(points, dtype=float).T
        _label(ax.plot(steps, values, marker="." if len(points) < 50 else None), name)
    ax.grid(alpha=0.3)
    return _with_legend(ax)


def _label_rows(ax: "Axes", labels: Sequence[str], row_height: float | None) -> None:
    """Label the rows from the top down. `row_height`, in inches, resizes the figure."""
    if row_height is not None:
        height = 1 + len(labels) * row_height
        cast("Figure", ax.figure).set_figheight(min(max(height, 2.5), 100))
    ax.set_yticks(range(len(labels)), labels, **_LITERAL)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.grid(axis="x", alpha=0.3)


def _draw_bars(ax: "Axes", label: str, by_height: Mapping[float, Result]) -> None:
    """Draw each bar between its two ends, since an interval need not contain its value."""
    values = [result.value for result in by_height.values()]
    (points,) = ax.plot(values, list(by_height), linestyle="none", marker="o", markersize=4)
    _label([points], label)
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


def _curves(result: Mapping[str, Any], name: str | None, *keys: str) -> dict[str, list[Any]]:
    """Find each name prefix that has a 1-D array for all of `keys`, and return those arrays."""
    flat = flatten_names(result)
    prefixes = [key.removesuffix(keys[0]) for key in flat if key.rpartition("/")[2] == keys[0]]
    if prefixes == sorted(prefixes):  # compiled functions sort keys as text: "10" before "9"
        prefixes.sort(key=lambda prefix: re.sub(r"\b\d+\b", lambda x: x[0].zfill(9), prefix))
    curves = {
        prefix.rstrip("/"): [to_numpy(flat[prefix + key]) for key in keys]
        for prefix in prefixes
        if all(np.ndim(to_numpy(flat.get(prefix + key))) == 1 for key in keys)
        and (name is None or prefix.startswith(f"{name}/"))
    }
    if not curves:
        raise ValueError(
            f"found no curve of {' and '.join(keys)}{f' named {name!r}' if name else ''}; "
            f"the result has {', '.join(flat)}"
        )
    return curves


def _labelled(curves: dict[str, Any], class_names: Sequence[str] | None) -> list[tuple[str, Any]]:
    """Pair each curve with its label. The result is a list, since two classes may share a name."""
    names = list(curves) if class_names is None else _names(class_names, len(curves))
    keys = [prefix.rpartition("/")[2] for prefix in curves]
    if sorted(keys) == sorted(names) and not "".join(keys).isdecimal():  # the metric had names=
        names = keys
    return list(zip(names, curves.values(), strict=True))


def _label(lines: Sequence["Artist"], text: str) -> None:
    if text:
        lines[0].set_label(text)
        _LABELLED.add(lines[0])


def _names(class_names: Sequence[str] | None, count: int) -> list[str]:
    names = [str(name) for name in (range(count) if class_names is None else class_names)]
    if len(names) != count:
        raise ValueError(f"got {len(names)} class_names for {count} classes")
    return names


def _axes(ax: "Axes | None", xlabel: str, ylabel: str, **settings: Any) -> "Axes":
    if ax is None:
        pyplot = require("matplotlib.pyplot", extra="plot")
        ax = cast("Axes", pyplot.subplots(layout="constrained")[1])
    ax.set(**settings)
    ax.set_xlabel(xlabel, **_LITERAL)
    ax.set_ylabel(ylabel, **_LITERAL)
    return ax


def _unit_square(ax: "Axes | None", xlabel: str, ylabel: str, diagonal: bool = False) -> "Axes":
    limits = (-0.02, 1.02)
    ax = _axes(ax, xlabel=xlabel, ylabel=ylabel, xlim=limits, ylim=limits, aspect="equal")
    if diagonal:
        ax.axline((0, 0), (1, 1), color="grey", linestyle=":", linewidth=1)
    return ax


def _with_legend(ax: "Axes", **placement: Any) -> "Axes":
    """Add a legend with literal labels: matplotlib hides a leading _ and reads $ as math."""
    shown, _ = ax.get_legend_handles_labels()
    handles = [artist for artist in ax.get_children() if artist in _LABELLED or artist in shown]
    # Containers, such as bar charts, are not among the children.
    handles += [handle for handle in shown if handle not in handles]
    if 0 < len(handles) <= _MAX_LABELS:
        legend = ax.legend(handles, [""] * len(handles), fontsize="small", **placement)
        for handle, text in zip(handles, legend.get_texts(), strict=True):
            text.set(text=handle.get_label(), **(_LITERAL if handle in _LABELLED else {}))
    return ax
