"""Renaming tensors between the hook and parametrization forms of weight and spectral norm."""

from collections.abc import Collection, Iterator

from xutils.backend import dotted

# For each norm, the names of its tensors in the hook form and in the parametrization form.
_NORMS = (
    (("{}_g", "{}_v"), ("parametrizations.{}.original0", "parametrizations.{}.original1")),
    (
        ("{}_orig", "{}_u", "{}_v"),
        ("parametrizations.{}.original", "parametrizations.{}.0._u", "parametrizations.{}.0._v"),
    ),
)


def names_in_the_models_form(names: Collection[str], own: Collection[str]) -> dict[str, str]:
    """Map `names` to the model's names `own`, for each norm that has the other form there."""
    new: dict[str, str] = {}
    for ours, theirs in _both_forms(own):
        # Only a complete set of names identifies the norm, since both hooks have a `weight_v`.
        is_whole = all(name in own for name in ours) and all(name in names for name in theirs)
        if is_whole and not any(name in names for name in ours):
            new |= zip(theirs, ours, strict=True)
    return new


def _both_forms(own: Collection[str]) -> Iterator[tuple[list[str], list[str]]]:
    for ours, theirs in [*_NORMS, *[forms[::-1] for forms in _NORMS]]:
        before, after = ours[0].split("{}")
        for name in [name for name in own if name.endswith(after)]:
            path, dot, weight = f".{name.removesuffix(after)}".rpartition(f".{before}")
            if dot:
                yield _in_layer(path[1:], weight, ours), _in_layer(path[1:], weight, theirs)


def _in_layer(path: str, weight: str, templates: tuple[str, ...]) -> list[str]:
    return [dotted([path, template.format(weight)]) for template in templates]
