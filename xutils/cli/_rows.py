"""Files with a row for each sample: tables, arrays and text."""

import functools
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from xutils._engine import Metric, parse_metric_name
from xutils._util import InputError, warn_caller
from xutils.cli._job import Batch, Inputs, Job, report_on
from xutils.cli._readings import (
    READERS,
    TEXT_METRICS,
    WITH_REFERENCES,
    Side,
    Sides,
    with_tokenizer_stated,
)
from xutils.cli._tables import Cells, Scratch, blocks, read_samples
from xutils.metrics import Grouped, PerSample
from xutils.reports import Report, is_under, shape_of

_MOST_GROUPS = 10_000
_TEXTS_A_BATCH = 1000
_MOST_NOTED = 20


class RowJob(Job):
    medium = "tables and text"
    metric_names = tuple(READERS)
    fixed_options = ("num_references", "normalize", "class_axis")
    unused_flags = ()
    needs_target = False

    def takes_several_targets(self, name: str) -> bool:
        return name in WITH_REFERENCES

    def prepare(self) -> None:
        self._kinds = kinds = {name: parse_metric_name(text) for name, text in self.texts.items()}
        self._samples = samples = read_samples(
            Scratch(self.resources), self.request, [*kinds.values()]
        )
        self.unit, self.size = samples.row_name, samples.preds[0].size
        preds, targets = (
            [Side(own) for own in cells] for cells in (samples.preds, samples.targets)
        )
        self._sides = Sides(preds, targets, Side(samples.unit) if samples.unit else None)
        self._readings = {
            name: READERS[kinds[name]](text, self._sides) for name, text in self.texts.items()
        }
        if targets and not any(own.others for own in self._readings.values()):
            raise ValueError(f"{next(iter(kinds))} reads PRED alone: leave out the target")
        self.metrics = {
            name: self._routed(name, own.metric) for name, own in self._readings.items()
        }
        if samples.group:
            groups = _groups(samples.group)
            self.metrics = {name: Grouped(own, names=groups) for name, own in self.metrics.items()}

    def batches(self) -> Generator[Batch, None, None]:
        samples = self._samples
        widths = [cells.width or 1 for cells in (*samples.preds, *samples.targets)]
        has_text = any(kind in TEXT_METRICS for kind in self._kinds.values())
        for rows in blocks(
            samples.preds[0].size, max(widths), _TEXTS_A_BATCH if has_text else None
        ):
            shared = {
                f"{name} {input_name}": view(rows)
                for name, reading in self._readings.items()
                for input_name, view in reading.others.items()
            }
            extras = {"unit": samples.unit, "group": samples.group}
            shared |= {key: own.texts(rows) for key, own in extras.items() if own}
            inputs = [
                shared
                | {
                    f"{name} {own.first}": own.preds[system](rows)
                    for name, own in self._readings.items()
                }
                for system in range(len(self.systems))
            ]
            yield Batch(range(rows.start + 1, rows.stop + 1), inputs)

    def place(self, system: int, name: str | int) -> str:
        own, *others = [self._samples.preds[system], *self._samples.targets[:1]]
        places = dict.fromkeys(cells.place(int(name) - 1) for cells in (own, *others))
        return " against ".join(places)

    def facts_of_each(self, batch: Batch) -> Mapping[str, Sequence[Any]]:
        rows, samples = range(int(batch.names[0]) - 1, int(batch.names[-1])), self._samples
        facts = {} if samples.ids else {self.unit: batch.names}
        named = [*samples.ids, *filter(None, (samples.unit, samples.group))]
        facts |= {cells.names[0]: cells.texts(rows) for cells in named}
        if any(own.classes for own in self._readings.values()):
            systems = ["pred"] if len(self.systems) == 1 else ["pred/a", "pred/b"]
            sides = zip(
                ["target", *systems], [*self._sides.targets, *self._sides.preds], strict=True
            )
            facts |= {name: side.texts(rows) for name, side in sides if side.has_labels}
        return facts

    def scores_of_each(self, inputs: Inputs) -> Mapping[str, Sequence[Any]]:
        """A row that a metric ignores has an empty cell."""
        if not self._of_each:
            return {}
        size = len(next(iter(inputs.values())))
        report = report_on(self._of_each, inputs | {"position": np.arange(size)})
        scores = {}
        for key, values in report.items():
            if key.endswith("/value"):
                name, column = key.removesuffix("/value"), np.full(size, "", object)
                column[report[f"{name}/id"]] = values.tolist()
                scores[name] = column.tolist()
        return scores

    def labelled(self, report: Report) -> Report:
        for name, own in self._readings.items():
            has_arrays = any(is_under(key, name) and shape_of(x) for key, x in report.items())
            if own.named_axis is not None and has_arrays:
                try:
                    report = report.with_class_names(own.listed, name, axis=own.named_axis)
                except ValueError:  # classes such as low, mean and high would pass for an interval
                    quoted = [f'"{label}"' for label in own.listed]
                    report = report.with_class_names(quoted, name, axis=own.named_axis)
        return report

    def footnotes(self) -> list[str]:
        notes: dict[str, None] = {}
        for name, own in self._readings.items():
            if signature := getattr(own.metric, "signature", None):
                notes[f"{name}: {signature}"] = None
            if (
                own.classes
                and hasattr(own.metric, "num_classes")
                and not self._sides.targets[0].width
            ):
                notes[f"classes: {_first_of(own.classes)}"] = None
        for role, cells in (("PRED", self._samples.preds), ("TARGET", self._samples.targets)):
            if cells and len(cells[0].names) > 1:
                notes[f"{role}'s columns: {_first_of(cells[0].names)}"] = None
        return list(notes)

    @functools.cached_property
    def _of_each(self) -> dict[str, Metric]:
        metrics: dict[str, Metric] = {}
        for name, own in self._readings.items():
            is_text = self._kinds[name] in TEXT_METRICS
            with suppress(InputError):
                if "query" not in own.others:
                    metric = with_tokenizer_stated(own.metric) if is_text else own.metric
                    metrics[name] = PerSample(self._routed(name, metric)).on(id="position")
        if others := [name for name in self._readings if name not in metrics]:
            warn_caller(f"the CSV leaves out {', '.join(others)}: a single row has no such score")
        return metrics

    def _routed(self, name: str, metric: Metric) -> Metric:
        """Each metric has inputs of its own, as one may read a column as labels and one as text."""
        reading = self._readings[name]
        return metric.on(**{key: f"{name} {key}" for key in (reading.first, *reading.others)})


def _groups(cells: Cells) -> tuple[str, ...]:
    if (groups := cells.distinct(_MOST_GROUPS)) is None:
        raise ValueError(
            f"{cells.names[0]!r} is past the limit of {_MOST_GROUPS:,} groups: for the score of "
            "each sample, use --csv"
        )
    return tuple(sorted(groups, key=lambda name: (name.isdecimal() and len(name), name)))


def _first_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NOTED:,} more" if len(names) > _MOST_NOTED else ""
    return ", ".join(names[:_MOST_NOTED]) + more
