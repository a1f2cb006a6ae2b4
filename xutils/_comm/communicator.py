"""Collective operations that first check that all processes are making the same call."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from xutils._comm.processes import locate
from xutils._comm.wire import from_bytes, to_bytes
from xutils.backend import Backend, Buffer, Reduction

Terms = Mapping[str, str]
"""Values that must be equal on all processes, keyed by the name to use in an error message."""

_MAX_DIFFERENCES = 5


class PeerError(RuntimeError):
    """Another process failed, or did not answer."""


class Communicator:
    """Communicates within `group` for one public function, whose name `call` appears in errors."""

    def __init__(self, call: str, group: Any = None, *, alone: bool = False) -> None:
        engine, self.rank, self.size = (None, 0, 1) if alone else locate(group)
        if engine is None and self.size > 1:
            raise RuntimeError(
                f"{call} needs all {self.size} processes (WORLD_SIZE), which are not connected: "
                "first call xutils.distributed.init('torch') or init('jax')"
            )
        self._engine = engine if engine and self.size > 1 else Backend("numpy").collectives
        self._call, self._group = call, group

    @contextmanager
    def propagating_errors(self) -> Iterator[None]:
        """Wrap the work before a collective, so that a failure here also raises on the others."""
        try:
            yield
        except Exception as error:
            self._compare({"failure": f"{type(error).__name__}: {error}"}, 0)
            raise

    def meet(self, terms: Terms | None = None, number: int = 0) -> list[int]:
        """Wait for all processes, check that their `terms` agree, and gather their `number`."""
        numbers, statements = self._compare({"terms": dict(terms or {})}, number)
        if statements:
            raise self._disagreement(statements)
        return numbers

    def gather(self, tree: Any, terms: Terms | None = None) -> list[Any]:
        """Return each process's tree, with NumPy arrays. If all are None, no payload is sent."""
        with self.propagating_errors():
            payload = np.zeros(0, np.uint8) if tree is None else to_bytes(tree)
        return self._gather(payload, self.meet(terms, len(payload)))

    def broadcast(self, tree: Any, source: int = 0) -> Any:
        with self.propagating_errors():
            payload = to_bytes(tree) if self.rank == source else np.zeros(0, np.uint8)
        length = self.meet({"source": str(source)}, len(payload))[source]
        sent = self.reduce(np.pad(payload, (0, length - len(payload))), "max")
        return from_bytes(sent, native=True)

    def reduce(self, buffer: Buffer, op: Reduction) -> Buffer:
        """Reduce `buffer`. Call `meet` first, with terms that determine the buffer's length."""
        with self._wrapping_errors():
            return self._engine.reduce(buffer, op, self._group) if buffer.size else buffer

    def _compare(self, statement: dict[str, Any], number: int) -> tuple[list[int], list[Any]]:
        """Gather each process's number. Gather the statements too, if their hashes differ."""
        statement = {"call": self._call, **statement}
        digest = hashlib.sha256(json.dumps(statement, sort_keys=True).encode()).digest()
        headers = self._gather_rows(np.frombuffer(digest[:8] + number.to_bytes(8), np.uint8).copy())
        numbers = [int.from_bytes(header[8:].tobytes()) for header in headers]
        if np.all(headers[:, :8] == headers[0, :8]):
            return numbers, []
        payload = to_bytes(statement)
        lengths = self._gather_rows(np.array([len(payload)]))[:, 0].tolist()
        return numbers, self._gather(payload, lengths)

    def _gather(self, payload: Buffer, lengths: list[int]) -> list[Any]:
        if not any(lengths):
            return [None] * self.size
        rows = self._gather_rows(np.pad(payload, (0, max(lengths) - len(payload))))
        return [from_bytes(row) if n else None for row, n in zip(rows, lengths, strict=True)]

    def _gather_rows(self, buffer: Buffer) -> np.ndarray[Any, Any]:
        with self._wrapping_errors():
            return self._engine.gather(buffer, self._group)

    @contextmanager
    def _wrapping_errors(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            raise PeerError(
                f"{self._call} failed on process {self.rank} of {self.size}: another process has "
                f"probably died, or did not make the same call in time. The cause: {error}"
            ) from error

    def _disagreement(self, statements: list[dict[str, Any]]) -> Exception:
        for rank, statement in enumerate(statements):
            if "failure" in statement:
                cause = statement["failure"]
                return PeerError(f"{statement['call']} failed on process {rank}, with {cause}")
        first = statements[0]
        rank, other = next((r, s) for r, s in enumerate(statements) if s != first)
        if other["call"] != first["call"]:
            return PeerError(
                f"process 0 called {first['call']} while process {rank} called {other['call']}: "
                "every process must make these calls, in the same order"
            )
        ours, theirs = first["terms"], other["terms"]
        differences = [
            f"{name} is {ours.get(name, 'absent')} on process 0 and "
            f"{theirs.get(name, 'absent')} on process {rank}"
            for name in sorted({*ours, *theirs})
            if ours.get(name) != theirs.get(name)
        ]
        return ValueError(
            f"{self._call} needs matching arguments on all processes, but "
            + "; ".join(differences[:_MAX_DIFFERENCES])
        )


def reduce_together(comm: Communicator, arrays: list[Any], op: Reduction, dtype: Any) -> list[Any]:
    """Reduce several NumPy arrays in `dtype`, with a single collective."""
    flat = np.concatenate([np.zeros(0, dtype), *[array.astype(dtype).ravel() for array in arrays]])
    pieces = np.split(comm.reduce(flat, op), np.cumsum([array.size for array in arrays]))
    return [piece.reshape(array.shape) for piece, array in zip(pieces, arrays, strict=False)]
