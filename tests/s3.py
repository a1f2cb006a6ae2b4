"""A real S3 server, SeaweedFS, on loopback, and a relay that cuts an upload off part way."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import shutil
import socket
import socketserver
import subprocess
import threading
import time
from pathlib import Path

import pytest

HOST = "127.0.0.1"
KEY, SECRET = "dummy-key", "dummy-secret"
IS_REQUIRED = bool(os.environ.get("XUTILS_TEST_S3"))  # as in CI, where a skip would go unseen
SERVICES = ("master", "volume", "filer", "s3")
# The SDK must find nothing but the tests' endpoint and keys.
VARIABLES = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": HOST,
}


def options_for(port):
    return {
        "endpoint_url": f"http://{HOST}:{port}",
        "key": KEY,
        "secret": SECRET,
        "client_kwargs": {"region_name": "us-east-1"},
        "config_kwargs": {"retries": {"total_max_attempts": 1}},
    }


@dataclasses.dataclass(frozen=True)
class Bucket:
    url: str
    options: dict

    @functools.cached_property
    def files(self):
        """Another client, which shares no cache with ours."""
        import fsspec

        own = {"skip_instance_cache": True, "use_listings_cache": False}
        return fsspec.url_to_fs(self.url, **self.options, **own)[0]

    def names(self):
        prefix = self.files._strip_protocol(self.url) + "/"
        return sorted(key.removeprefix(prefix) for key in self.files.find(self.url))


class Server:
    def __init__(self, folder):
        if not shutil.which("weed"):
            absent = pytest.fail if IS_REQUIRED else pytest.skip
            absent("the S3 tests need weed, of conda-forge's seaweedfs, on PATH")
        self._folder, self._prefixes = folder, itertools.count()
        user = {"credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [{"name": "tests", **user}]}))
        names = [f"{service}.port{kind}" for service in SERVICES for kind in ("", ".grpc")]
        with contextlib.ExitStack() as held:
            sockets = [held.enter_context(socket.create_server((HOST, 0))) for _ in names]
            self._ports = {n: s.getsockname()[1] for n, s in zip(names, sockets, strict=True)}
        self.port = self._ports["s3.port"]

    def bucket(self):
        for _ in range(2):  # it takes one file at once, and the next 15 seconds after its start
            self._wait_until(lambda files: files.pipe_file("tests/ready", b"ready"))
        return Bucket(f"s3://tests/{next(self._prefixes)}", options_for(self.port))

    def start(self):
        flags = {
            **self._ports,
            "ip": HOST,
            "ip.bind": HOST,
            "dir": ".",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
            "master.telemetry": "false",
            "master.peers": "none",  # so that there is no election to wait for
            "master.volumeSizeLimitMB": 256,
            "volume.max": 32,
            "volume.minFreeSpace": "100MiB",
        }
        command = ["weed", "-logtostderr", "server", *(f"-{k}={v}" for k, v in flags.items())]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        self._wait_until(lambda files: files.makedirs("tests", exist_ok=True))

    def kill(self):
        self._process.kill()
        self._process.wait()
        for service in SERVICES:  # no flag moves these
            port = self._ports[f"{service}.port.grpc"]
            Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)

    def _wait_until(self, works):
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                socket.create_connection((HOST, self.port)).close()
                return works(Bucket("s3://tests", options_for(self.port)).files)
            time.sleep(0.1)
        pytest.fail(f"weed did not start:\n{(self._folder / 'log').read_text()[-3000:]}")


@contextlib.contextmanager
def cutting_off(server, after, then=lambda: None):
    """Options for a way to `server` that carries `after` bytes to it, calls `then`, and is dead."""
    lock, left = threading.Lock(), after

    def passes(count):
        nonlocal left
        with lock:
            if 0 <= left < count:
                then()
            left -= count
            return left >= 0

    def carry(source, target, passes):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and passes(len(data)):
                target.sendall(data)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def connect(client, *_):
        with contextlib.suppress(OSError), socket.create_connection((HOST, server.port)) as store:
            threading.Thread(target=carry, args=(store, client, bool), daemon=True).start()
            carry(client, store, passes)

    with socketserver.ThreadingTCPServer((HOST, 0), connect) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield options_for(relay.server_address[1])
        finally:
            relay.shutdown()
