"""Reading files from `torch.save` without running code from them."""

import argparse
import pickle
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

_FIRST_SAFE_TORCH = "2.10"  # earlier, a file can bypass weights_only=True: CVE-2026-24747
_OPEN_IT_YOURSELF = (
    "If you trust it, open it with torch.load(path, weights_only=False), or with pickle.load if "
    "pickle wrote it, and pass the result to load_weights"
)


def read_pickle(path: Path, trusted: bool) -> Any:
    """Load the file. Tensors are memory-mapped, except in the format from before torch 1.6."""
    if (protocol := _protocol(path)) not in (2, 3):
        raise ValueError(
            f"it is a pickle of protocol {protocol or '0 or 1'}, which torch cannot read without "
            f"the risk that it runs code. {_OPEN_IT_YOURSELF}"
        )
    if not trusted and torch.__version__ < _FIRST_SAFE_TORCH:
        raise ValueError(
            f"it is a pickle, and torch {torch.__version__} cannot keep one from running code "
            f"(CVE-2026-24747). Upgrade to torch {_FIRST_SAFE_TORCH}, or use a safetensors file. "
            "If you trust this file, pass trust_pickle=True, or --trust-pickle to the command"
        )
    # On exit, safe_globals removes its classes, even those that the user had allowed before.
    settings = {argparse.Namespace} - set(torch.serialization.get_safe_globals())
    try:
        with torch.serialization.safe_globals(list(settings)), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise ValueError(
                f"it holds a {found[1]}, and unpickling that could run code. Save the state dict "
                "alone, or if you trust the class, allow it with "
                "torch.serialization.add_safe_globals"
            ) from None
        # torch wraps the cause in advice about its own arguments.
        raise ValueError(
            "it is damaged, or holds more than tensors and plain values "
            f"({error.__context__ or error}). {_OPEN_IT_YOURSELF}"
        ) from None


def _protocol(path: Path) -> int | None:
    """The file's pickle protocol, or None for protocols 0 and 1, which have no header."""
    with path.open("rb") as file:
        start = file.read(2)
    if start == b"PK":
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as member:
                start = member.read(2)
    return start[1] if start.startswith(pickle.PROTO) else None
