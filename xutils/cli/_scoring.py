"""The scoring loop of `xutils score`, and its CSV file of each sample's scores."""

import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from xutils._util import as_csv, atomic_write, warn_caller
from xutils.cli._job import Batch, Job, used_inputs
from xutils.evaluation import Evaluator
from xutils.metrics import Bootstrap
from xutils.reports import Report


def run_job(job: Job, write_out: Callable[[list[Report]], str]) -> str:
    """Score each system, and return the text that `write_out` makes of their reports."""
    metrics, csv = job.metrics, job.request.csv
    if job.request.interval or len(job.systems) > 1:
        metrics = {name: Bootstrap(metric) for name, metric in metrics.items()}
    evaluators = [Evaluator(metrics) for _ in job.systems]
    with ExitStack() as stack:
        write = stack.enter_context(_csv_writer(csv, job)) if csv else None
        progress = stack.enter_context(
            tqdm(total=job.size, unit=f" {job.unit}s", disable=None, leave=False)
        )
        for batch in stack.enter_context(closing(job.batches())):
            for system, evaluator in enumerate(evaluators):
                with _naming_the_sample(job, system, batch):
                    evaluator.update(**used_inputs(metrics, batch.inputs[system]))
            if write:
                write(batch)
            progress.update(len(batch.names))
        # Any error must come here, before the CSV file is put in place.
        reports = [job.report(evaluator) for evaluator in evaluators]
        if reports[0].samples == 1 and metrics is not job.metrics:
            warn_caller(f"one {job.unit} gives no interval: the bootstrap needs several")
        return write_out(reports)


@contextmanager
def _naming_the_sample(job: Job, system: int, batch: Batch) -> Iterator[None]:
    """If a metric rejects the batch, find the first bad sample by bisection and name it."""

    def error_of(start: int, stop: int) -> ValueError | None:
        inputs = {key: values[start:stop] for key, values in batch.inputs[system].items()}
        try:
            Evaluator(job.metrics).update(**used_inputs(job.metrics, inputs))
        except ValueError as error:
            return error
        return None

    try:
        yield
    except ValueError:
        rows = range(len(batch.names))
        row = bisect.bisect(rows, False, key=lambda last: bool(error_of(0, last + 1)))
        if row in rows and (error := error_of(row, row + 1)):
            raise ValueError(f"{job.place(system, batch.names[row])}: {error}") from error
        raise


@contextmanager
def _csv_writer(csv: Path, job: Job) -> Iterator[Callable[[Batch], None]]:
    """Yield a function that appends a batch's rows. The file appears only once it is complete."""
    if csv == Path("-"):
        raise ValueError(
            "--csv cannot write to standard output, which shows the result: name a file"
        )
    inputs = filter(Path.exists, [*job.systems, *job.targets])  # a system may be a column
    if csv.exists() and (not csv.is_file() or any(map(csv.samefile, inputs))):
        raise ValueError(f"--csv {csv} would replace an input or a device: choose another name")
    with ExitStack() as stack:
        try:
            file = stack.enter_context(atomic_write(csv))
        except OSError as error:  # its own message would name the temporary file
            raise ValueError(f"cannot write {csv}: {error.strerror}") from error

        def write(batch: Batch) -> None:
            scores = _side_by_side(
                job.labels, [job.sample_scores(inputs) for inputs in batch.inputs]
            )
            shared = job.sample_columns(batch)
            header = [] if file.tell() else [[*shared, *scores]]
            text = as_csv([*header, *zip(*shared.values(), *scores.values(), strict=True)])
            file.write(text.encode(errors="backslashreplace"))

        yield write


def _side_by_side(
    labels: list[str], systems: list[Mapping[str, Sequence[Any]]]
) -> Mapping[str, Sequence[Any]]:
    if len(systems) == 1:
        return systems[0]
    named = list(zip(labels, systems, strict=True))
    return {f"{name}/{system}": scores[name] for name in systems[0] for system, scores in named}
