import contextlib
import importlib
import os
from unittest import mock

import pytest

from tests.serialization import s3


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.safetensors"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    s3fs = (importlib.import_module if s3.IS_REQUIRED else pytest.importorskip)("s3fs")
    server = s3.Server(tmp_path_factory.mktemp("s3"))
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, s3.VARIABLES))
        stack.enter_context(mock.patch.object(s3fs.S3FileSystem, "retries", 1))  # fail at once
        stack.callback(server.kill)
        server.start()
        yield server


@pytest.fixture
def bucket(s3_server):
    """A new prefix on a real S3 server: its `url`, and the `options` that reach it."""
    return s3_server.bucket()
