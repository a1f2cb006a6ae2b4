"""Why a plan must not be carried out, in a few lines."""

from collections.abc import Collection, Container

from xutils.backend import Weights, path_of
from xutils.serialization.weights.doubts import doubts
from xutils.serialization.weights.layer_pairs import Layers, paired_layers
from xutils.serialization.weights.matching import Plan
from xutils.serialization.weights.tensors import Tensors
from xutils.serialization.weights.wording import listed

MOST_REFUSALS = 5  # in one message; they come in dozens that are alike
_VALUES = 4  # pairs of them, for one setting


class _Everything:
    def __contains__(self, name: object) -> bool:
        return True


def ignored_by(ignore_settings: bool | str | Collection[str]) -> Container[str]:
    """The names that the argument `ignore_settings` stands for."""
    if isinstance(ignore_settings, bool):
        return _Everything() if ignore_settings else ()
    return [ignore_settings] if isinstance(ignore_settings, str) else list(ignore_settings)


def objections(
    weights: Weights,
    plan: Plan,
    source: Tensors,
    source_layers: Layers | None,
    strict: bool,
    ignored: Container[str],
) -> list[str]:
    """`source` has the tensors as they came, and `source_layers` is None for a file."""
    refusals = [*plan.refusals[:MOST_REFUSALS], *doubts(weights, plan, source, ignored)]
    lines = [f"  {refusal}" for refusal in refusals]
    if strict and (misfits := _misfits(plan)):
        lines += misfits
        if not refusals:
            lines.append(_advice(plan))
    return lines + _differences(weights, plan, source_layers, strict, ignored)


def _misfits(plan: Plan) -> list[str]:
    misfits = [f"{name} ({why})" for name, why in plan.misfits.items() if name in plan.missing]
    found = {"missing": plan.absent, "misshapen": misfits, "unused": plan.unused}
    return [f"  {kind}: {', '.join(entries)}" for kind, entries in found.items() if entries]


def _advice(plan: Plan) -> str:
    """`strict=False` is no cure for names that differ: it would leave those layers untrained."""
    if not plan.missing:
        return "Every weight was found. Drop the rest with None in rename=, or pass strict=False"
    if plan.absent and plan.unused:
        return (
            "The unused tensors may be the missing ones under other names: map them with rename=, "
            "and split them with convert=. In rename=, None drops a tensor"
        )
    return (
        f"The source has nothing that fits {len(plan.missing)} of the model's weights: check that "
        "the model is built as the source's was, or reshape tensors with convert=. Only if those "
        "are new layers that you will train, such as a head, leave them untrained with strict=False"
    )


def _differences(
    weights: Weights, plan: Plan, theirs: Layers | None, strict: bool, ignored: Container[str]
) -> list[str]:
    """A line for each setting that differs. A layer that is passed over may have any."""
    passed_over = set() if strict else {path_of(name) for name in plan.misfits}
    found: dict[str, dict[tuple[str, str], list[str]]] = {}
    for pair in paired_layers(plan.pairs, weights.layers, theirs):
        for setting, both in pair.differences.items() if pair.path not in passed_over else ():
            if setting not in ignored:
                found.setdefault(setting, {}).setdefault(both, []).append(pair.path)
    lines = []
    for setting, places in found.items():
        for (ours, other), paths in list(places.items())[:_VALUES]:
            values = f"{ours} in the model, {other} in the source"
            lines.append(f"  {setting}: {values}, at {listed(paths)}")
        if further := [path for paths in list(places.values())[_VALUES:] for path in paths]:
            lines.append(f"  {setting}: other values that differ, at {listed(further)}")
    if found:
        lines.append(
            "These settings change the outputs. Give the model the source's, or accept them with "
            f"ignore_settings={list(found)}"
        )
    return lines
