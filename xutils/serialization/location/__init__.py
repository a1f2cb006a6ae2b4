"""Where a file is: on a disk, or behind a URL. It knows no format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from xutils._util import PathLike, is_url, local_path, require
from xutils.serialization.location.base import Location
from xutils.serialization.location.leftovers import scratch_folder
from xutils.serialization.location.local import Local
from xutils.serialization.location.remote import Remote

__all__ = ["Local", "Location", "StorageOptions", "locate", "scratch_folder"]

StorageOptions: TypeAlias = Mapping[str, Any] | None


def locate(path: PathLike, storage_options: StorageOptions = None) -> Location:
    """A path needs no `storage_options`, and ignores them, so that one program serves both."""
    if not is_url(path):
        return Local(local_path(path))
    options = {**getattr(path, "storage_options", {}), **(storage_options or {})}  # a UPath's
    filesystem, key = require("fsspec", extra="urls").url_to_fs(str(path), **options)
    if isinstance(filesystem, require("fsspec.implementations.cached", "urls").CachingFileSystem):
        filesystem = filesystem.fs  # its copies go stale when a step is saved again
    if isinstance(filesystem, require("fsspec.implementations.local", "urls").LocalFileSystem):
        return Local(Path(key))
    return Remote(filesystem, key.rstrip("/"))
