"""The kinds of file. The metrics choose one, and where they fit several, the files' names do."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from xutils._engine import parse_metric_name
from xutils.cli._audio import AudioJob
from xutils.cli._coco import CocoJob
from xutils.cli._images import ImageJob
from xutils.cli._job import Job, Request
from xutils.cli._rows import RowJob
from xutils.cli._tables import format_of
from xutils.cli._trec import TrecJob

JOBS: tuple[type[Job], ...] = (RowJob, TrecJob, ImageJob, AudioJob, CocoJob)


def jobs_of(name: str) -> list[type[Job]]:
    return [job for job in JOBS if name in job.metric_names]


@contextmanager
def job_for(texts: Sequence[str], request: Request) -> Iterator[Job]:
    """A result has its metric's name, or where two share that, the whole text."""
    texts = list(dict.fromkeys(text.strip() for text in texts))
    names = [
        parse_metric_name(text, "give -m once for each that `xutils metrics` lists")
        for text in texts
    ]
    jobs = list(JOBS)
    for name in names:
        if not jobs_of(name):
            raise ValueError(f"{name} scores arrays in Python, and no files: see `xutils metrics`")
        if not (fitting := [job for job in jobs if job in jobs_of(name)]):
            raise ValueError(
                f"{names[0]} scores {jobs[0].medium}, and {name} {jobs_of(name)[0].medium}: "
                "run a command for each"
            )
        jobs = fitting
    pairs = zip(names, texts, strict=True)
    by_result = {name if names.count(name) == 1 else text: text for name, text in pairs}
    job = jobs[0] if len(jobs) == 1 or _has_rows(request, jobs[1]) else jobs[1]
    with ExitStack() as resources:
        yield job(by_result, request, resources)


def _has_rows(request: Request, other: type[Job]) -> bool:
    """For metrics that score tables, and also images or TREC's runs."""
    path, stated = request.systems[0], next(iter(request.formats), None)
    if other is ImageJob:
        return not path.is_dir() and path.suffix.lower() not in ImageJob.extensions
    has_columns = bool(request.pred_columns or request.target_columns or request.ids)
    # Many runs are named .tsv, and any table of candidates needs named columns.
    is_plain = format_of(path, stated) in (None, "trec", "tsv")
    return has_columns or not is_plain
