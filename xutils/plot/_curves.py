"""Plots of one metric's result: a confusion matrix, or curves."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xutils._util import args_from, flatten_names
from xutils.backend import Array, to_numpy
from xutils.plot._axes import LITERAL, MAX_LABELS, axes_for, set_label, with_legend

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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

    ax = axes_for(ax, xlabel="predicted class", ylabel="true class")
    image = ax.imshow(counts, cmap="Blues", vmin=0, vmax=1 if normalize else None)
    if len(counts) > MAX_LABELS:
        ax.figure.colorbar(image, ax=ax)
        return ax
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(len(names)), names, **({} if class_names is None else slant), **LITERAL)
    ax.set_yticks(range(len(names)), names, **LITERAL)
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
        set_label(ax.step(recall, precision, where="pre"), label)  # these steps enclose the AP
    return with_legend(ax)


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
        set_label(ax.plot(fpr, tpr), label)
    return with_legend(ax)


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
        set_label([line], label or "accuracy")
        edges = np.linspace(0, 1, len(share) + 1)
        ax.stairs(
            share, edges, fill=True, alpha=0.2, color=line.get_color(), label="share of samples"
        )
    return with_legend(ax)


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


def _names(class_names: Sequence[str] | None, count: int) -> list[str]:
    names = [str(name) for name in (range(count) if class_names is None else class_names)]
    if len(names) != count:
        raise ValueError(f"got {len(names)} class_names for {count} classes")
    return names


def _unit_square(ax: "Axes | None", xlabel: str, ylabel: str, diagonal: bool = False) -> "Axes":
    limits = (-0.02, 1.02)
    ax = axes_for(ax, xlabel=xlabel, ylabel=ylabel, xlim=limits, ylim=limits, aspect="equal")
    if diagonal:
        ax.axline((0, 0), (1, 1), color="grey", linestyle=":", linewidth=1)
    return ax
