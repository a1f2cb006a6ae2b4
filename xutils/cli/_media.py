"""The kinds of file. The metrics choose one, so that nothing is guessed from the files."""

from collections.abc import Sequence

from xutils._engine import name_in
from xutils.cli._audio import AudioJob
from xutils.cli._coco import CocoJob
from xutils.cli._images import ImageJob
from xutils.cli._job import Job, Request
from xutils.cli._lines import TextJob

JOBS: tuple[type[Job], ...] = (ImageJob, AudioJob, TextJob, CocoJob)
JOB_OF = {name: job for job in JOBS for name in job.metric_names}


def job_for(texts: Sequence[str], request: Request) -> Job:
    """A result has its metric's name, or where two share that, the whole text."""
    texts = list(dict.fromkeys(text.strip() for text in texts))
    names = [name_in(text, "give -m once for each that `xutils metrics` lists") for text in texts]
    for name in names:
        if name not in JOB_OF:
            raise ValueError(f"{name} scores arrays in Python, and no files: see `xutils metrics`")
        if JOB_OF[name] is not JOB_OF[names[0]]:
            raise ValueError(
                f"{names[0]} scores {JOB_OF[names[0]].medium}, and {name} {JOB_OF[name].medium}: "
                "run a command for each"
            )
    pairs = zip(names, texts, strict=True)
    by_result = {name if names.count(name) == 1 else text: text for name, text in pairs}
    return JOB_OF[names[0]](by_result, request)
