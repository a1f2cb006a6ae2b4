"""Files with a row for each sample: tables, arrays and text."""

import functools
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from xutils._engine import Metric, parse_metric_name
from xutils._util import InputError, pluralize, warn_caller
from xutils.cli._inputs import (
    BUILDERS,
    TEXT_METRICS,
    WITH_REFERENCES,
    Side,
    Sides,
    with_explicit_tokenizer,
)
from xutils.cli._job import Batch, Inputs, Job, compute_report
from xutils.cli._tables import Cells, Scratch, blocks, read_samples
from xutils.metrics import Grouped, PerSample
from xutils.reports import Report, is_under, shape_of

_MAX_GROUPS = 10_000
_TEXTS_PER_BATCH = 1000
_MAX_LISTED = 20


class RowJob(Job):
    medium = "tables and text"
    metric_names = tuple(BUILDERS)
    fixed_options = ("num_references", "normalize", "class_axis")
    unused_flags = ()
    needs_target = False

    def takes_several_targets(self, name: str) -> bool:
        return name in WITH_REFERENCES

    def prepare(self) -> None:
        self._names_by_result = names = {
            key: parse_metric_name(spec) for key, spec in self.specs.items()
        }
        self._samples = samples = read_samples(
            Scratch(self.resources), self.request, [*names.values()]
        )
        self.unit, self.size = samples.row_name, samples.preds[0].size
        preds, targets = [*map(Side, samples.preds)], [*map(Side, samples.targets)]
        self._sides = Sides(preds, targets, Side(samples.unit) if samples.unit else None)
        self.system_columns = samples.system_columns
        try:
            self._inputs = {
                key: BUILDERS[names[key]](spec, self._sides) for key, spec in self.specs.items()
            }
        except ValueError as error:
            columns, is_alone = samples.preds[0].names, len(preds) == 1
            if is_alone and len(columns) > 1 and targets and targets[0].width is None:
                raise ValueError(
                    f"{error}. If each column is a system, pass --pred-column {columns[0]!r} "
                    f"--compare {columns[1]!r} instead"
                ) from None
            raise
        if targets and not any(inputs.others for inputs in self._inputs.values()):
            raise ValueError(f"{next(iter(names))} reads only PRED: leave out the target")
        self.metrics = {name: self._routed(name, x.metric) for name, x in self._inputs.items()}
        if samples.group:
            groups = _groups(samples.group)
            self.metrics = {name: Grouped(m, names=groups) for name, m in self.metrics.items()}

    def batches(self) -> Generator[Batch, None, None]:
        samples = self._samples
        widths = [cells.width or 1 for cells in (*samples.preds, *samples.targets)]
        has_text = any(name in TEXT_METRICS for name in self._names_by_result.values())
        max_rows = _TEXTS_PER_BATCH if has_text else None
        for rows in blocks(samples.preds[0].size, max(widths), max_rows):
            shared = {
                f"{name} {input_name}": read(rows)
                for name, inputs in self._inputs.items()
                for input_name, read in inputs.others.items()
            }
            extras = {"unit": samples.unit, "group": samples.group}
            shared |= {key: cells.texts(rows) for key, cells in extras.items() if cells}
            by_system = [
                shared | {f"{name} {x.first}": x.preds[i](rows) for name, x in self._inputs.items()}
                for i in range(len(self.systems))
            ]
            yield Batch(range(rows.start + 1, rows.stop + 1), by_system)

    def place(self, system: int, name: str | int) -> str:
        sides = [self._samples.preds[system], *self._samples.targets[:1]]
        return " against ".join(dict.fromkeys(cells.place(int(name) - 1) for cells in sides))

    def sample_columns(self, batch: Batch) -> Mapping[str, Sequence[Any]]:
        rows, samples = range(int(batch.names[0]) - 1, int(batch.names[-1])), self._samples
        columns = {} if samples.ids else {self.unit: batch.names}
        named = [*samples.ids, *filter(None, (samples.unit, samples.group))]
        columns |= {cells.names[0]: cells.texts(rows) for cells in named}
        if any(inputs.classes for inputs in self._inputs.values()):
            systems = ["pred"] if len(self.systems) == 1 else [f"pred/{x}" for x in self.labels]
            sides = [*self._sides.targets, *self._sides.preds]
            named_sides = zip(["target", *systems], sides, strict=True)
            columns |= {name: side.texts(rows) for name, side in named_sides if side.has_labels}
        return columns

    def sample_scores(self, inputs: Inputs) -> Mapping[str, Sequence[Any]]:
        """Return per-row scores for the CSV. A row that a metric ignores gets an empty cell."""
        if not self._per_sample_metrics:
            return {}
        size = len(next(iter(inputs.values())))
        report = compute_report(self._per_sample_metrics, inputs | {"position": np.arange(size)})
        scores = {}
        for key, values in report.items():
            if key.endswith("/value"):
                name, column = key.removesuffix("/value"), np.full(size, "", object)
                column[report[f"{name}/id"]] = values.tolist()
                scores[name] = column.tolist()
        return scores

    def with_names(self, report: Report, prefix: str = "") -> Report:
        for metric, inputs in self._inputs.items():
            name = prefix + metric
            has_arrays = any(is_under(key, name) and shape_of(x) for key, x in report.items())
            if inputs.named_axis is not None and has_arrays:
                try:
                    report = report.with_class_names(inputs.listed, name, axis=inputs.named_axis)
                except ValueError:  # classes named low, mean and high clash with an interval's keys
                    quoted = [f'"{label}"' for label in inputs.listed]
                    report = report.with_class_names(quoted, name, axis=inputs.named_axis)
        return report

    def footnotes(self) -> list[str]:
        notes: dict[str, None] = {}
        if unit := self._samples.unit:
            notes[f"{pluralize(unit.count_distinct(), 'unit')} by {unit.names[0]}"] = None
        for name, inputs in self._inputs.items():
            if signature := getattr(inputs.metric, "signature", None):
                notes[f"{name}: {signature}"] = None
            has_classes = inputs.classes and hasattr(inputs.metric, "num_classes")
            if has_classes and not self._sides.targets[0].width:
                notes[f"classes: {_abbreviate(inputs.classes)}"] = None
        for role, cells in (("PRED", self._samples.preds), ("TARGET", self._samples.targets)):
            if cells and len(cells[0].names) > 1:
                notes[f"{role}'s columns: {_abbreviate(cells[0].names)}"] = None
        return list(notes)

    @functools.cached_property
    def _per_sample_metrics(self) -> dict[str, Metric]:
        metrics: dict[str, Metric] = {}
        for name, inputs in self._inputs.items():
            is_text = self._names_by_result[name] in TEXT_METRICS
            with suppress(InputError):
                if "query" not in inputs.others:
                    metric = with_explicit_tokenizer(inputs.metric) if is_text else inputs.metric
                    metrics[name] = PerSample(self._routed(name, metric)).on(id="position")
        if others := [name for name in self._inputs if name not in metrics]:
            warn_caller(f"the CSV leaves out {', '.join(others)}: a single row has no such score")
        return metrics

    def _routed(self, name: str, metric: Metric) -> Metric:
        """Give the metric its own input names: two metrics may parse one column differently."""
        inputs = self._inputs[name]
        return metric.on(**{key: f"{name} {key}" for key in (inputs.first, *inputs.others)})


def _groups(cells: Cells) -> tuple[str, ...]:
    if (groups := cells.distinct(_MAX_GROUPS)) is None:
        raise ValueError(
            f"{cells.names[0]!r} is past the limit of {_MAX_GROUPS:,} groups: for the score of "
            "each sample, use --csv"
        )
    return tuple(sorted(groups, key=lambda name: (name.isdecimal() and len(name), name)))


def _abbreviate(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(names[:_MAX_LISTED]) + more
