"""Detections and ground-truth annotations in COCO's JSON format."""

import json
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xutils._engine import parse_metric_name
from xutils._util import repeated
from xutils.cli._job import SUFFIX_FLAGS, TABLE_FLAGS, Batch, Inputs, Job, compute_report
from xutils.cli._media.memory import naming_out_of_memory
from xutils.cli._media.segmentations import run_length_code
from xutils.reports import Report

_IMAGES_PER_BATCH = 100
_MAX_BYTES = 4 * 2**30
_BYTES_PER_READ = 2**20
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
        dataset = _load_json(path)
        if not isinstance(dataset, dict):
            raise ValueError(f"{path} is not a dataset of annotations: give the detections first")
        with _coco_errors(path):
            self._images = {_normalize_id(image["id"]): image for image in dataset["images"]}
            names = {c["id"]: str(c.get("name", c["id"])) for c in dataset["categories"]}
            if not self._images or not names:
                raise ValueError(f"it has no {'categories' if self._images else 'images'}")
            self._labels = {category: label for label, category in enumerate(names)}
            self._annotations = self._by_image(dataset["annotations"])
        twice = repeated(names.values())
        self._names = [f"{name} ({key})" if name in twice else name for key, name in names.items()]
        self._system_detections = [self._detections(path) for path in self.systems]
        self._asked = set(map(parse_metric_name, self.specs.values()))
        options = {"num_classes": len(names), "box_format": "xywh"}
        self.metrics = {name: self.create(spec, **options) for name, spec in self.specs.items()}
        self.size = len(self._images)

    def batches(self) -> Generator[Batch, None, None]:
        ids = list(self._images)
        for start in range(0, len(ids), _IMAGES_PER_BATCH):
            images = ids[start : start + _IMAGES_PER_BATCH]
            with _coco_errors(self.targets[0]):
                target = [self._target_of(image) for image in images]
            inputs = []
            for path, found in zip(self.systems, self._system_detections, strict=True):
                with _coco_errors(path):
                    pred = [self._pred_of(image, found[image]) for image in images]
                inputs.append({"pred": pred, "target": target})
            yield Batch(images, inputs)

    def sample_scores(self, inputs: Inputs) -> Mapping[str, Sequence[float]]:
        pairs = zip(inputs["pred"], inputs["target"], strict=True)
        reports = [compute_report(self.metrics, {"pred": [p], "target": [t]}) for p, t in pairs]
        return {
            name: [report[name] for report in reports]
            for name in reports[0]
            if _PER_CLASS not in name
        }

    def with_names(self, report: Report, prefix: str = "") -> Report:
        if prefix:  # a comparison of many systems leaves out the details
            return report
        return report.with_class_names(self._names, *[f"{n}/{_PER_CLASS}" for n in self.metrics])

    def is_detail(self, name: str) -> bool:
        return _PER_CLASS in name

    def _detections(self, path: Path) -> dict[Any, list[Record]]:
        records = _load_json(path)
        with _coco_errors(path):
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

    def _target_of(self, image: Any) -> Record:
        records = self._annotations[image]
        areas = [r["area"] for r in records] if any("area" in r for r in records) else None
        crowds = [r.get("iscrowd", 0) for r in records]
        return {**self._instances(image, records), "area": areas, "iscrowd": crowds}

    def _pred_of(self, image: Any, records: list[Record]) -> Record:
        return {**self._instances(image, records), "scores": [r["score"] for r in records]}

    def _instances(self, image: Any, records: list[Record]) -> Record:
        entry = {"image_id": image, "labels": [self._labels[r["category_id"]] for r in records]}
        if "box_ap" in self._asked:
            entry["boxes"] = [r["bbox"] for r in records]
        if "mask_ap" in self._asked:
            try:
                entry["masks"] = [
                    run_length_code(r["segmentation"], self._images[image]) for r in records
                ]
            except (ValueError, TypeError, OverflowError) as error:
                raise ValueError(f"image {image!r}: {error}") from None
        return entry


def _normalize_id(value: Any) -> Any:
    """Turn the id 1.0 into 1. A program that keeps ids in a float array writes them that way."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _load_json(path: Path) -> Any:
    with naming_out_of_memory(path), path.open("rb") as file:
        content, size = bytearray(), path.stat().st_size
        # A pipe reports a size of 0, so the limit is also checked while reading.
        while size <= _MAX_BYTES and (block := file.read(_BYTES_PER_READ)):
            content += block
            size = len(content)
        if size > _MAX_BYTES:
            raise ValueError(
                f"{path} is larger than the limit of {_MAX_BYTES / 2**30:g} GiB: keep only the "
                "best detections of each image, or score it in batches in Python"
            )
        try:
            return json.loads(content)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not JSON: {error}") from None


@contextmanager
def _coco_errors(path: Path) -> Iterator[None]:
    """Turn the errors that a malformed COCO file causes into messages that name the file."""
    with naming_out_of_memory(path):
        try:
            yield
        except KeyError as error:
            raise ValueError(f"{path} lacks the key {error} of COCO's format") from None
        except (TypeError, AttributeError) as error:
            raise ValueError(f"{path} is not in COCO's format: {error}") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
