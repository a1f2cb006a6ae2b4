"""Reading what `torch.save` wrote, without running any of it."""

import argparse
import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch


def read_pickle(path: Path) -> Any:
    """Its tensors are mapped and not read, but for those in the format from before torch 1.6."""
    # A context takes its classes off the list as it ends, even those that the user had put there.
    settings = {argparse.Namespace} - set(torch.serialization.get_safe_globals())
    try:
        with torch.serialization.safe_globals(list(settings)):
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise ValueError(
                f"it holds a {found[1]}, and making that could run code. Save the state dict "
                "alone, or if you trust the class, allow it with "
                "torch.serialization.add_safe_globals"
            ) from None
        raise
