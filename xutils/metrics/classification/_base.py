"""The options that classification metrics share: `ignore_index`, `class_axis` and `names`."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, cast

from xutils._engine import (
    READ_AS,
    Ambiguity,
    Batch,
    InputSpec,
    Metric,
    StringReader,
    as_arrays,
    as_strings,
    check_column_order,
    plan_of,
)
from xutils._util import InputError
from xutils.backend import Array
from xutils.metrics._common.averages import checked_classes
from xutils.metrics._common.class_names import ClassNames, checked_class_names
from xutils.metrics._common.labels import (
    LabelReader,
    bad_labels,
    layout_ambiguity,
)

Names = tuple[str, ...] | None


@dataclass(frozen=True)
class ClassificationMetric(Metric):
    """The base of metrics whose `target` holds class labels, as indices or as strings.

    Args:
        ignore_index: A label whose samples are left out, such as the padding label. It may be one
            of `names`. With binary or multilabel targets, 0 and 1 raise an error, since they would
            drop every negative or every positive.
        class_axis: The axis of `pred` that has a score for each class. The default is the last
            axis, and it is an error if the shapes would fit another axis as well.
        names: The class names, in the order of their indices and scores. Labels may then be these
            strings. In a binary problem, the second name is the positive class. Numeric labels
            raise an error if a name could be another class's index, as in `("1", "2", "3")`.
    """

    _: KW_ONLY
    ignore_index: int | str | None = None
    class_axis: int | None = field(default=None, metadata={READ_AS: -1})
    names: tuple[str, ...] | None = None

    def check_options(self) -> None:
        object.__setattr__(self, "names", checked_class_names(self.names))

    def faults(self) -> Mapping[str, str | None]:
        return bad_labels("a class index (0 or 1 if pred has one score per sample) or one-hot")

    def _ambiguities(self) -> Mapping[str, Ambiguity]:
        return layout_ambiguity(self.class_axis)

    def _string_reader(self) -> StringReader:
        return ClassNames(self.names or ())

    def _input_spec(self) -> InputSpec:
        ignored = ClassNames(self.names or ()).index_of("ignore_index", self.ignore_index)
        reader = self._string_reader()
        return replace(super()._input_spec(), ignored_label=ignored, strings=reader)

    def _label_reader(self, batch: Batch) -> LabelReader:
        if self.names is None:
            return LabelReader(batch, self.ignore_index, self.class_axis)
        inputs = plan_of(self).inputs
        names = cast(ClassNames, inputs.strings)
        return LabelReader(batch, inputs.ignored_label, self.class_axis, names)


def infer_num_classes(names: Names, stated: int | None, may_be_binary: bool) -> int | None:
    """Return `num_classes` as `names` imply it, or None for a binary problem."""
    if names is None:
        return stated
    if stated not in (None, len(names)):
        raise InputError(f"has {len(names)} names, but num_classes={stated}: leave out num_classes")
    return stated if may_be_binary and len(names) == 2 else len(names)


def checked_class_subset(classes: Any, size: int | None, names: Names) -> tuple[Any, ...] | None:
    """Validate the option `classes`. Return a tuple of names if there are any, else of indices."""
    if names is None or classes is None:
        return checked_classes(classes, size)
    if isinstance(classes, str):
        raise InputError(f"classes must be a list, as in classes=[{classes!r}]")
    classes = classes.tolist() if hasattr(classes, "tolist") else classes
    if isinstance(classes, Iterable):
        reader = ClassNames(names)
        classes = [reader.index_of("classes", label) for label in classes]
    return tuple([names[index] for index in checked_classes(classes, size) or ()])


def class_indices(classes: tuple[Any, ...] | None, names: Names) -> tuple[int, ...] | None:
    """Convert the result of `checked_class_subset` to indices."""
    if names is None or classes is None:
        return classes
    indices = {name: index for index, name in enumerate(names)}
    return tuple([indices[name] for name in classes])


def function_inputs(
    pred: Any, target: Any, reader: StringReader, ignore_index: int | str | None, axis: int | None
) -> tuple[LabelReader, Array, Array]:
    """Prepare the inputs of a function as the engine would for a metric. `axis` is `class_axis`.

    Returns a label reader, and `pred` and `target` as arrays with any strings encoded.
    """
    inputs = {"pred": pred, "target": target}
    for name, value in inputs.items() if isinstance(reader, ClassNames) else ():
        check_column_order(name, value, cast(ClassNames, reader).names)
    parsed = {name: as_strings(name, value) for name, value in inputs.items()}
    strings = {name: value for name, value in parsed.items() if value is not None}
    if strings:
        inputs = inputs | reader(inputs | strings, lambda shape: None)
    ops, (pred, target) = as_arrays(**inputs)
    batch = Batch(ops)
    batch.strings = tuple(strings)
    if not (isinstance(reader, ClassNames) and reader.names):
        return LabelReader(batch, ignore_index, axis), pred, target
    ignored = reader.index_of("ignore_index", ignore_index)
    return LabelReader(batch, ignored, axis, reader), pred, target
