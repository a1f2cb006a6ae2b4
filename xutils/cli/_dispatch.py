"""Choosing the `Job` from the requested metrics and, if several jobs fit, from the file names."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from xutils._engine import parameters_of, parse_metric_name, registered
from xutils.cli._features import FeatureJob
from xutils.cli._job import Job, Request
from xutils.cli._media import AudioJob, CocoJob, ImageJob
from xutils.cli._rows import RowJob
from xutils.cli._tables import format_of
from xutils.cli._trec import TrecJob

JOBS: tuple[type[Job], ...] = (RowJob, TrecJob, ImageJob, AudioJob, CocoJob, FeatureJob)


def jobs_of(name: str) -> list[type[Job]]:
    return [job for job in JOBS if name in job.metric_names]


def metric_name(spec: str, cure: str) -> str:
    """Return the name in `spec`. For a name such as macro_f1, the error shows how to write it."""
    name, known = spec.partition("(")[0].strip(), registered()
    words = re.split(r"[-_ ]", name.lower())
    for average in {"macro", "micro", "weighted"}.intersection(words) if name not in known else ():
        rest = "_".join(word for word in words if word != average)
        if rest in known and "average" in parameters_of(known[rest]):
            raise ValueError(f"unknown metric {name!r}; did you mean '{rest}(average={average})'?")
    return parse_metric_name(spec, cure)


@contextmanager
def job_for(specs: Sequence[str], request: Request) -> Iterator[Job]:
    """Open the job. A result is named after its metric, or after its spec if a metric repeats."""
    specs = list(dict.fromkeys(spec.strip() for spec in specs))
    cure = "give -m once per metric, as `xutils metrics` lists them"
    names = [metric_name(spec, cure) for spec in specs]
    jobs = list(JOBS)
    for name in names:
        if not jobs_of(name):
            raise ValueError(
                f"{name} scores only arrays in Python, not files: see `xutils metrics`"
            )
        if not (fitting := [job for job in jobs if job in jobs_of(name)]):
            raise ValueError(
                f"{names[0]} scores {jobs[0].medium}, and {name} {jobs_of(name)[0].medium}: "
                "run a command for each"
            )
        jobs = fitting
    pairs = zip(names, specs, strict=True)
    by_result = {name if names.count(name) == 1 else spec: spec for name, spec in pairs}
    job = jobs[0] if len(jobs) == 1 or _has_rows(request, jobs[1]) else jobs[1]
    with ExitStack() as resources:
        yield job(by_result, request, resources)


def _has_rows(request: Request, other: type[Job]) -> bool:
    """Whether the input is a table, given that the metrics also fit `other`."""
    path, stated = request.systems[0], next(iter(request.formats), None)
    if other is FeatureJob:
        files = [*request.systems, *request.targets]
        if any(file.is_dir() or file.suffix.lower() == ".npz" for file in files):
            return False
        needs_pairs = request.interval or request.csv or len(request.systems) > 1
        return bool(needs_pairs) or any(file.suffix.lower() != ".npy" for file in files)
    if other is ImageJob:
        return not path.is_dir() and path.suffix.lower() not in ImageJob.extensions
    has_columns = bool(request.pred_columns or request.target_columns or request.ids)
    # TREC runs are often named .tsv. A real table of candidates would need named columns.
    is_plain = format_of(path, stated) in (None, "trec", "tsv")
    return has_columns or not is_plain
