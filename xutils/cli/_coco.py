"""COCO's JSON: a list of detections, and a dataset of annotations."""

import json
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xutils._engine import parse_metric_name
from xutils._util import repeated
from xutils.cli._job import SUFFIX_FLAGS, TABLE_FLAGS, Batch, Inputs, Job, report_on
from xutils.cli._memory import naming_out_of_memory
from xutils.cli._segmentations import run_length_code
from xutils.reports import Report

_IMAGES_A_BATCH = 100
_MOST_BYTES = 4 * 2**30
_BYTES_A_READ = 2**20
_PER_CLASS = "ap_per_class"

Record = dict[str, Any]


class CocoJob(Job):
    medium = "COCO JSON"
    unit = "image"
    metric_names = ("box_ap", "mask_ap")
    unused_flags = (*TABLE_FLAGS, *SUFFIX_FLAGS)
    fixed_options = ("num_classes", "box_format")

    def prepare(self) -> None:
        (path,) = self.targets
        dataset = _parsed(path)
        if not isinstance(dataset, dict):
            raise ValueError(f"{path} is no dataset of annotations: give the detections first")
        with _records_of(path):
            self._images = {_plain_id(image["id"]): image for image in dataset["images"]}
            names = {own["id"]: str(own.get("name", own["id"])) for own in dataset["categories"]}
            if not self._images or not names:
                raise ValueError("it has no images, or no categories")
            self._labels = {category: label for label, category in enumerate(names)}
            self._true = self._by_image(dataset["annotations"])
        twice = repeated(names.values())
        self._names = [f"{name} ({key})" if name in twice else name for key, name in names.items()]
        self._found = [self._detections(path) for path in self.systems]
        self._asked = set(map(parse_metric_name, self.texts.values()))
        options = {"num_classes": len(names), "box_format": "xywh"}
        self.metrics = {name: self.create(text, **options) for name, text in self.texts.items()}
        self.size = len(self._images)

    def batches(self) -> Generator[Batch, None, None]:
        ids = list(self._images)
        for start in range(0, len(ids), _IMAGES_A_BATCH):
            own = ids[start : start + _IMAGES_A_BATCH]
            with _records_of(self.targets[0]):
                target = [self._objects(image) for image in own]
            inputs = []
            for path, found in zip(self.systems, self._found, strict=True):
                with _records_of(path):
                    pred = [self._detected(image, found[image]) for image in own]
                inputs.append({"pred": pred, "target": target})
            yield Batch(own, inputs)

    def scores_of_each(self, inputs: Inputs) -> Mapping[str, Sequence[float]]:
        pairs = zip(inputs["pred"], inputs["target"], strict=True)
        each = [report_on(self.metrics, {"pred": [p], "target": [t]}) for p, t in pairs]
        return {name: [own[name] for own in each] for name in each[0] if _PER_CLASS not in name}

    def labelled(self, report: Report) -> Report:
        return report.with_class_names(self._names, *[f"{n}/{_PER_CLASS}" for n in self.metrics])

    def is_detail(self, name: str) -> bool:
        return _PER_CLASS in name

    def _detections(self, path: Path) -> dict[Any, list[Record]]:
        records = _parsed(path)
        with _records_of(path):
            return self._by_image(records["annotations"] if isinstance(records, dict) else records)

    def _by_image(self, records: list[Record]) -> dict[Any, list[Record]]:
        by_image: dict[Any, list[Record]] = {image: [] for image in self._images}
        for record in records:
            for key, known in (("image_id", by_image), ("category_id", self._labels)):
                if record[key] not in known:
                    raise ValueError(
                        f"its {key} {record[key]!r} is not among those that {self.targets[0]} "
                        f"lists, such as {next(iter(known))!r}: use the dataset's own ids"
                    )
            by_image[record["image_id"]].append(record)
        return by_image

    def _objects(self, image: Any) -> Record:
        records = self._true[image]
        areas = [own["area"] for own in records] if any("area" in own for own in records) else None
        crowds = [own.get("iscrowd", 0) for own in records]
        return {**self._instances(image, records), "area": areas, "iscrowd": crowds}

    def _detected(self, image: Any, records: list[Record]) -> Record:
        return {**self._instances(image, records), "scores": [own["score"] for own in records]}

    def _instances(self, image: Any, records: list[Record]) -> Record:
        entry = {"image_id": image, "labels": [self._labels[own["category_id"]] for own in records]}
        if "box_ap" in self._asked:
            entry["boxes"] = [own["bbox"] for own in records]
        if "mask_ap" in self._asked:
            try:
                entry["masks"] = [
                    run_length_code(own["segmentation"], self._images[image]) for own in records
                ]
            except (ValueError, TypeError, OverflowError) as error:
                raise ValueError(f"image {image!r}: {error}") from None
        return entry


def _plain_id(value: Any) -> Any:
    """A table of floats writes the id 1 as 1.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _parsed(path: Path) -> Any:
    with naming_out_of_memory(path), path.open("rb") as file:
        content, size = bytearray(), path.stat().st_size
        # A pipe has no size until it is read.
        while size <= _MOST_BYTES and (block := file.read(_BYTES_A_READ)):
            content += block
            size = len(content)
        if size > _MOST_BYTES:
            raise ValueError(
                f"{path} is larger than the limit of {_MOST_BYTES / 2**30:g} GiB: keep only the "
                "best detections of each image, or score it in batches in Python"
            )
        try:
            return json.loads(content)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not JSON: {error}") from None


@contextmanager
def _records_of(path: Path) -> Iterator[None]:
    """A context for code that takes the file's structure on trust."""
    with naming_out_of_memory(path):
        try:
            yield
        except KeyError as error:
            raise ValueError(
                f"{path} lacks a key {error}, which COCO's format has for this"
            ) from None
        except (TypeError, AttributeError) as error:
            raise ValueError(f"{path} is not in COCO's format: {error}") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
