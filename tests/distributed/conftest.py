"""One job for each framework and number of processes, which all the tests share."""

import functools
import importlib

import pytest

from tests.distributed import jobs
from tests.libraries import params, sizes

MODULES = {
    "torch": ["collectives", "syncing", "groups_torch", "checkpoints"],
    "jax": ["collectives", "syncing", "checkpoints"],
}


@pytest.fixture(scope="session")
def job_of(tmp_path_factory):
    root = tmp_path_factory.mktemp("jobs")

    @functools.cache
    def job_of(backend, size, only=""):
        if size != 2 and not only:
            job_of(backend, 2)  # whose checkpoints the others restore
        names = [f"tests.distributed.programs.{n}" for n in ([only] if only else MODULES[backend])]
        programs = [p for name in names for p in importlib.import_module(name).PROGRAMS[size]]
        return jobs.run(backend, size, programs, root / f"{backend}-{size}{only}")

    return job_of


@pytest.fixture(params=params("torch", "jax"))
def engine(request):
    return request.param


@pytest.fixture(params=sizes(1, 2, 3))
def job(request, job_of, engine):
    return job_of(engine, request.param)


@pytest.fixture
def pair(job_of, engine):
    return job_of(engine, 2)


@pytest.fixture
def launched(monkeypatch):
    """Sets a launcher's variables in this process."""

    def launched(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return launched
