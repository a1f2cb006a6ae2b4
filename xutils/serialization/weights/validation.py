"""Validating a plan, and describing what is wrong with it in a few lines."""

from collections.abc import Collection, Container

from xutils.backend import Weights, path_of
from xutils.serialization.weights.ambiguities import find_ambiguities
from xutils.serialization.weights.layer_pairs import Layers, paired_layers
from xutils.serialization.weights.matching import Plan
from xutils.serialization.weights.name_summary import summarize_names
from xutils.serialization.weights.names import enclosing_prefixes
from xutils.serialization.weights.tensors import Tensors

MAX_ERRORS = 5  # per message, since dozens of layers can fail in the same way
_MAX_VALUES = 4  # pairs of differing values shown for one setting


class _Everything:
    def __contains__(self, name: object) -> bool:
        return True


def ignored_by(ignore_settings: bool | str | Collection[str]) -> Container[str]:
    """Convert the argument `ignore_settings` to a container of settings' names."""
    if isinstance(ignore_settings, bool):
        return _Everything() if ignore_settings else ()
    return [ignore_settings] if isinstance(ignore_settings, str) else list(ignore_settings)


def validate_plan(
    weights: Weights,
    plan: Plan,
    source: Tensors,
    source_layers: Layers | None,
    strict: bool,
    ignored: Container[str],
) -> list[str]:
    """Return the lines of the error message, or no lines if the plan is safe to carry out.

    `source` has the tensors before renaming. `source_layers` is None if the source is a file.
    """
    errors = [*plan.errors[:MAX_ERRORS], *find_ambiguities(weights, plan, source, ignored)]
    lines = [f"  {message}" for message in errors]
    if strict and (mismatches := _mismatches(plan)):
        lines += mismatches
        if not errors:
            lines.append(_advice(plan))
    return lines + _differences(weights, plan, source_layers, strict, ignored)


def nesting_advice(plan: Plan) -> str | None:
    """Give the `rename=` for a source that has the model under a key of its own, such as "net"."""
    if plan.pairs or not (prefixes := enclosing_prefixes(plan.unused, plan.absent)):
        return None
    choices = " or ".join(f'rename={{"{prefix}": ""}}' for prefix in prefixes[:MAX_ERRORS])
    return f"The source has the model's weights under a prefix. Select them with {choices}"


def _mismatches(plan: Plan) -> list[str]:
    unfit = [f"{name} ({why})" for name, why in plan.mismatches.items() if name in plan.missing]
    found = {"missing": plan.absent, "misshapen": unfit, "unused": plan.unused}
    return [f"  {kind}: {', '.join(entries)}" for kind, entries in found.items() if entries]


def _advice(plan: Plan) -> str:
    """Suggest a cure. If names differ, `strict=False` would leave those layers untrained."""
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
    """Describe each setting that differs, except in layers that a non-strict load skips."""
    skipped = set() if strict else {path_of(name) for name in plan.mismatches}
    found: dict[str, dict[tuple[str, str], list[str]]] = {}
    for pair in paired_layers(plan.pairs, weights.layers, theirs):
        for setting, both in pair.differences.items() if pair.path not in skipped else ():
            if setting not in ignored:
                found.setdefault(setting, {}).setdefault(both, []).append(pair.path)
    lines = []
    for setting, places in found.items():
        for (ours, other), paths in list(places.items())[:_MAX_VALUES]:
            values = f"{ours} in the model, {other} in the source"
            lines.append(f"  {setting}: {values}, at {summarize_names(paths)}")
        if further := [path for paths in list(places.values())[_MAX_VALUES:] for path in paths]:
            lines.append(f"  {setting}: other values that differ, at {summarize_names(further)}")
    if found:
        lines.append(
            "These settings change the outputs. Give the model the source's, or accept them with "
            f"ignore_settings={list(found)}"
        )
    return lines
