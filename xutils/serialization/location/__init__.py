"""Files and folders on a disk or behind a URL, whatever their format."""

# mypy: implicit-reexport

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from xutils._util import PathLike, is_url, local_path, publish, require
from xutils.serialization.location.base import Location
from xutils.serialization.location.local import Local
from xutils.serialization.location.remote import Remote
from xutils.serialization.location.temp_files import scratch_folder

publish("xutils.serialization", Local, Remote)

StorageOptions: TypeAlias = Mapping[str, Any] | None


def locate(path: PathLike, storage_options: StorageOptions = None) -> Location:
    """Resolve a path or URL. Paths ignore `storage_options`, so one program works with both."""
    if not is_url(path):
        return Local(local_path(path))
    options = {**getattr(path, "storage_options", {}), **(storage_options or {})}  # from a UPath
    filesystem, key = require("fsspec", extra="urls").url_to_fs(str(path), **options)
    if isinstance(filesystem, require("fsspec.implementations.cached", "urls").CachingFileSystem):
        filesystem = filesystem.fs  # cached copies go stale when a step is saved again
    if isinstance(filesystem, require("fsspec.implementations.local", "urls").LocalFileSystem):
        return Local(Path(key))
    return Remote(filesystem, key.rstrip("/"))
