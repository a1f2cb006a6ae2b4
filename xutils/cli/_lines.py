"""Text files with a segment on each line."""

import dataclasses
import io
import itertools
import json
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NoReturn

from xutils._engine import READ_AS, Metric, name_in
from xutils._util import counted
from xutils.cli._job import Batch, Inputs, Job, report_on
from xutils.metrics import PerSample

_WITH_REFERENCES = ("bleu", "chrf", "ter", "rouge", "squad")
_LINES_A_BATCH = 500
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class TextJob(Job):
    medium = "text"
    unit = "line"
    metric_names = ("wer", "cer", *_WITH_REFERENCES, "entity_f1")
    fixed_options = ("num_references", "normalize")

    def takes_several_targets(self, name: str) -> bool:
        return name in _WITH_REFERENCES

    def prepare(self) -> None:
        self.metrics = {}
        for name, text in self.texts.items():
            metric = self.create(text, num_references=len(self.targets))
            has_tags = name_in(text) == "entity_f1"
            self.metrics[name] = metric.on(pred=_tags, target=_tags) if has_tags else metric

    def batches(self) -> Generator[Batch, None, None]:
        paths, count, done = [*self.systems, *self.targets], len(self.systems), 0
        with ExitStack() as stack:
            files = [stack.enter_context(closing(segments_of(path))) for path in paths]
            while any(blocks := [list(itertools.islice(f, _LINES_A_BATCH)) for f in files]):
                if len(set(map(len, blocks))) > 1:
                    rests = [itertools.chain(*own) for own in zip(blocks, files, strict=True)]
                    _refuse_counts(paths, [done + sum(1 for _ in rest) for rest in rests])
                targets = blocks[count:]
                target = targets[0] if len(targets) == 1 else list(zip(*targets, strict=True))
                numbers = range(done + 1, (done := done + len(target)) + 1)
                yield Batch(numbers, [{"pred": pred, "target": target} for pred in blocks[:count]])
        if not done:
            raise ValueError(f"{paths[0]} and {paths[-1]} are empty")

    def scores_of_each(self, inputs: Inputs) -> Mapping[str, Sequence[float]]:
        """Only the whole corpus decides whether a default tokenizer is refused, not these lines."""
        metrics = {name: PerSample(_with_tokenizer_stated(m)) for name, m in self.metrics.items()}
        return {name: values.tolist() for name, values in report_on(metrics, inputs).items()}

    def footnotes(self) -> list[str]:
        signatures = {name: getattr(m, "signature", None) for name, m in self.metrics.items()}
        return [f"{name}: {signature}" for name, signature in signatures.items() if signature]


def segments_of(path: Path) -> Generator[str, None, None]:
    """Each line, also an empty one. The file is read once, so it may be a pipe."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4))
        text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="\n")
        try:
            segments = itertools.chain.from_iterable(map(_without_ends, text))
            for number, segment in enumerate(segments, 1):
                if _NOT_TEXT.search(segment):
                    raise ValueError(f"{path}, line {number}: {_not_text(encoding)}")
                yield segment
        except UnicodeDecodeError:
            raise ValueError(f"{path}: {_not_text(encoding)}") from None
        finally:
            text.detach()


def _without_ends(line: str) -> list[str]:
    """One segment, or those of a file whose lines end in a carriage return alone."""
    line = line.lstrip("\ufeff").removesuffix("\x1a")  # what joining files on Windows leaves
    if line.endswith("\n"):
        return line.rstrip("\r\n").split("\r")  # a text-mode write of \r\n doubles the \r
    return line.removesuffix("\r").split("\r") if line else []


def _not_text(encoding: str) -> str:
    return f"this is not {encoding.removesuffix('-sig').upper()} text: save the file as UTF-8"


def _refuse_counts(paths: list[Path], counts: list[int]) -> NoReturn:
    odd = next(i for i, count in enumerate(counts) if count != counts[-1])
    raise ValueError(
        f"{paths[odd]} has {counted(counts[odd], 'line')}, but {paths[-1]} has {counts[-1]}: give "
        "both a line for each segment. An empty line counts, also at the end"
    )


def _tags(lines: Any) -> list[list[str]]:
    return [line.split() for line in lines]


def _with_tokenizer_stated(metric: Metric) -> Metric:
    stated = {
        option.name: option.metadata[READ_AS]
        for option in dataclasses.fields(metric)
        if READ_AS in option.metadata and getattr(metric, option.name) is None
    }
    return dataclasses.replace(metric, **stated)
