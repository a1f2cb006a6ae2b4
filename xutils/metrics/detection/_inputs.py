"""Reads a batch of images, each a dict of its instances, into flat validated columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xutils._engine import Batch
from xutils._util import InputError
from xutils.backend import Array, in_numpy
from xutils.metrics._common.host_samples import check_is_list, unmasked_rows


class Images:
    """A batch's inputs by image. `rows` lists the unmasked images; `error` names an image."""

    def __init__(self, batch: Batch, pred: Any, target: Any, image_id: Any) -> None:
        given = {"pred": pred, "target": target, "image_id": image_id}
        self.inputs = {name: _as_list(name, x) for name, x in given.items() if x is not None}
        self.size, self.rows = unmasked_rows(batch, self.inputs)
        self.ids: list[Any] = [None] * self.size
        for row in self.rows:
            self._find_id(row)

    def error(self, row: int, cause: str) -> InputError:
        suffix = "" if self.ids[row] is None else f" (image_id {self.ids[row]!r})"
        return InputError(f"image {row} of the batch{suffix}: {cause}")

    def _find_id(self, row: int) -> None:
        found = [self.inputs["image_id"][row]] if "image_id" in self.inputs else []
        for side in ("target", "pred"):
            entry = self.inputs[side][row]
            if not isinstance(entry, Mapping):
                raise self.error(row, f"{side} must be a dict, got a {type(entry).__name__}")
            found.append(entry.get("image_id"))
        for value in found:
            if isinstance(value, (np.ndarray, list, tuple)):  # torchvision's tutorial passes [id]
                if np.size(value) != 1:
                    raise self.error(row, f"image_id must be a single value, got {value!r:.60}")
                value = np.asarray(value).item()
            value = value.item() if isinstance(value, np.generic) else value
            if self.ids[row] is None:
                self.ids[row] = value
            elif value is not None and value != self.ids[row]:
                raise self.error(row, f"its id is also {value!r}: list all inputs in one order")


class Instances:
    """All detections, or all true objects, of `images`, concatenated in the images' order."""

    def __init__(self, images: Images, side: str, num_classes: int) -> None:
        self.images, self.side = images, side
        labels = [self._numbers(row, "labels") for row in images.rows]
        self.lengths = np.zeros(images.size, np.int64)
        self.lengths[images.rows] = [array.size for array in labels]
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.row = np.repeat(np.arange(images.size), self.lengths)
        numbers = self._concatenated("labels", labels, ())
        rule = f"labels must be whole numbers from 0 to {num_classes - 1}"
        is_index = (numbers >= 0) & (numbers == np.round(numbers))
        self.require(is_index, numbers, rule, "pass class indices, and drop any padding")
        self.require(numbers < num_classes, numbers, rule, "make num_classes exceed every label")
        self.labels = numbers.astype(np.int64)

    def column(self, key: str, item: tuple[int, ...] = (), default: Array = None) -> Array:
        """The values under `key`, in float64. An image without that key takes `default`'s."""
        arrays = []
        for row in self.images.rows:
            if default is not None and self.images.inputs[self.side][row].get(key) is None:
                arrays.append(default[self.starts[row] :][: self.lengths[row]])
            else:
                arrays.append(self._numbers(row, key))
        return self._concatenated(key, arrays, item)

    def entry(self, row: int, key: str) -> Any:
        entries = self.images.inputs[self.side][row]
        if entries.get(key) is None:
            raise self.images.error(
                row,
                f"{self.side} lacks {key!r}, and has {list(entries)}: give it that key, with an "
                "empty array if there is nothing",
            )
        return entries[key]

    def require(self, is_valid: Array, values: Array, rule: str, advice: str) -> None:
        if not is_valid.all():
            first = int(np.argmin(is_valid))
            got = values[first].tolist()
            raise self.images.error(self.row[first], f"{self.side}'s {rule}, got {got}: {advice}")

    def _numbers(self, row: int, key: str) -> Array:
        value = self.entry(row, key)
        try:
            return in_numpy(value).astype(np.float64, casting="same_kind", copy=False)
        except (TypeError, ValueError):
            cause = f"{self.side}'s {key} must be an array of numbers, got {value!r:.60}"
        raise self.images.error(row, cause)

    def _concatenated(self, key: str, arrays: Sequence[Array], item: tuple[int, ...]) -> Array:
        shaped = [np.empty((0, *item))]
        for row, values in zip(self.images.rows, arrays, strict=True):
            shape = (int(self.lengths[row]), *item)
            if values.shape != shape and not _same_if_squeezed(values.shape, shape):
                cause = f"{self.side}'s {key} must have shape {shape}, one for each of its labels"
                raise self.images.error(row, f"{cause}, got {values.shape}")
            shaped.append(values.reshape(shape))
        return np.concatenate(shaped)


def _same_if_squeezed(given: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    if shape[0] == 0:
        return 0 in given
    return [size for size in given if size != 1] == [size for size in shape if size != 1]


def _as_list(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        raise InputError(
            f"{name} must be a list with a dict for each image, got one dict: put it in a list, "
            "or if its arrays have a batch axis, split them by image"
        )
    value = list(np.asarray(value)) if getattr(value, "ndim", 0) else value
    check_is_list(name, value)
    return value
