"""The metrics and functions of class labels that take `names`."""

import dataclasses
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

from xutils._engine import (
    Batch,
    InputSpec,
    StringReader,
    as_arrays,
    as_strings,
    check_column_order,
    plan_of,
)
from xutils._util import InputError
from xutils.backend import Array
from xutils.metrics._common.averages import checked_classes
from xutils.metrics._common.class_names import ClassNames, checked_names
from xutils.metrics._common.labels import LabelMetric, LabelReader


@dataclass(frozen=True)
class Named(LabelMetric):
    """A metric whose labels may be strings.

    Args:
        names: The names of the classes, in the order of their indices and scores. Labels may then
            be those strings. In a binary problem the second is the positive class.
        ignore_index: A label whose samples are left out, such as that of padding.
    """

    _: KW_ONLY
    ignore_index: int | str | None = None  # type: ignore[assignment]
    names: tuple[str, ...] | None = None

    def check_options(self) -> None:
        object.__setattr__(self, "names", class_names(self.names))

    def _string_reader(self) -> StringReader:
        return ClassNames(self.names or ())

    def _input_spec(self) -> InputSpec:
        ignored = ClassNames(self.names or ()).index_of("ignore_index", self.ignore_index)
        reader = self._string_reader()
        return dataclasses.replace(super()._input_spec(), ignored_label=ignored, strings=reader)

    def _labels(self, batch: Batch) -> LabelReader:
        if self.names is None:
            return LabelReader(batch, self.ignore_index, self.class_axis)
        inputs = plan_of(self).inputs
        names = cast(ClassNames, inputs.strings)
        return LabelReader(batch, inputs.ignored_label, self.class_axis, names)


def class_names(names: Any) -> tuple[str, ...] | None:
    if names is None:
        return None
    checked = checked_names(names, "class")
    if len(checked) < 2:
        raise InputError(f"names has only {checked[0]!r}: list all classes, two or more")
    return checked


def number_of_classes(
    names: tuple[str, ...] | None, stated: int | None, may_be_binary: bool
) -> int | None:
    """`num_classes`, which is None for a binary problem."""
    if names is None:
        return stated
    if stated not in (None, len(names)):
        raise InputError(f"has {len(names)} names, but num_classes={stated}: drop that")
    return stated if may_be_binary and len(names) == 2 else len(names)


def chosen_classes(
    classes: Any, num_classes: int | None, names: tuple[str, ...] | None
) -> tuple[Any, ...] | None:
    """The option `classes` as a tuple: of names if there are any, and else of indices."""
    if names is None or classes is None:
        return checked_classes(classes, num_classes)
    if isinstance(classes, str):
        raise InputError(f"classes must be a list, as in classes=[{classes!r}]")
    classes = classes.tolist() if hasattr(classes, "tolist") else classes
    if isinstance(classes, Iterable):
        reader = ClassNames(names)
        classes = [reader.index_of("classes", own) for own in classes]
    return tuple([names[index] for index in checked_classes(classes, num_classes) or ()])


def indices_of(
    classes: tuple[Any, ...] | None, names: tuple[str, ...] | None
) -> tuple[int, ...] | None:
    """Of what `chosen_classes` gave."""
    if names is None or classes is None:
        return classes
    places = {name: place for place, name in enumerate(names)}
    return tuple([places[name] for name in classes])


def function_inputs(
    inputs: dict[str, Any],
    reader: StringReader,
    ignore_index: int | str | None,
    class_axis: int | None,
) -> tuple[LabelReader, Array, Array]:
    """For a function of labels: how to read them, and `pred` and `target` as arrays."""
    for name, value in inputs.items() if isinstance(reader, ClassNames) else ():
        check_column_order(name, value, cast(ClassNames, reader).names)
    each = {name: as_strings(name, value) for name, value in inputs.items()}
    strings = {name: own for name, own in each.items() if own is not None}
    if strings:
        inputs = inputs | reader(inputs | strings, lambda shape: None)
    ops, (pred, target) = as_arrays(**inputs)
    batch = Batch(ops)
    batch.strings = tuple(strings)
    if not (isinstance(reader, ClassNames) and reader.names):
        return LabelReader(batch, ignore_index, class_axis), pred, target
    ignored = reader.index_of("ignore_index", ignore_index)
    return LabelReader(batch, ignored, class_axis, reader), pred, target
