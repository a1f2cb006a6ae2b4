"""Copying the planned transfers into a model, with at most one weight's worth of extra memory."""

import math
import os
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from xutils.backend import Weights
from xutils.serialization.format import CHUNK_BYTES, Reader, aligned_bytes
from xutils.serialization.weights.matching import Transfer
from xutils.serialization.weights.tensors import Span, Tensor, Tensors

Job = Callable[[], Any]

_THREADS = min(8, os.cpu_count() or 1)
_BLOCK_BYTES = 4 * CHUNK_BYTES  # the block size for a tensor that is cast or transposed
_DIRECT_BYTES = 16 * CHUNK_BYTES


def verify_checksums(transfers: list[Transfer]) -> None:
    names: dict[Reader, set[str]] = defaultdict(set)
    for piece in [piece for transfer in transfers for piece in transfer.pieces]:
        if piece.tensor.checksum_in:
            names[piece.tensor.checksum_in[0]].add(piece.tensor.checksum_in[1])
    for reader, wanted in names.items():
        reader.check(sorted(wanted))


def fill(weights: Weights, transfers: list[Transfer], tensors: Tensors) -> None:
    places = {tensor: place for place, tensor in enumerate(tensors.values())}
    transfers = sorted(transfers, key=lambda transfer: places[transfer.pieces[0].tensor])
    own = {weights.tie(name) for name in weights.arrays}
    transfers = [_without_aliasing(own, weights.tie(each.name), each) for each in transfers]
    with ThreadPoolExecutor(_THREADS) as threads:
        in_place: list[Job] = []  # run last: threads are slow while this loop holds the GIL
        for transfer in transfers:
            shape, dtype = transfer.layout.shape, transfer.dtype
            if (out := weights.memory(transfer.name)) is not None:
                in_place += _jobs(transfer, out, weights)
                continue
            out = aligned_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
            _run(_jobs(transfer, out, weights), threads)
            weights.put(transfer.name, out)
            del out
        _run(in_place, threads)


def _run(jobs: list[Job], threads: ThreadPoolExecutor) -> None:
    left = iter(jobs)

    def work() -> None:
        for job in left:
            job()

    for worker in [threads.submit(work) for _ in jobs[:_THREADS]]:
        worker.result()


def _without_aliasing(own: set[object], tie: object, transfer: Transfer) -> Transfer:
    """Copy the transfer's tensors if they alias other weights, which may be overwritten first."""
    if all(piece.tensor.tie == tie or piece.tensor.tie not in own for piece in transfer.pieces):
        return transfer

    def copied(tensor: Tensor) -> Tensor:
        values = np.array(tensor.read())
        return replace(tensor, read=lambda: values)

    return replace(transfer, pieces=[replace(p, tensor=copied(p.tensor)) for p in transfer.pieces])


def _jobs(transfer: Transfer, out: np.ndarray[Any, Any], weights: Weights) -> list[Job]:
    """Return the jobs that fill `out`, in any order. Without a file to stream, fill it at once."""
    piece, *others = transfer.pieces
    span, dtype = piece.tensor.span, np.dtype(piece.tensor.dtype)
    if span and not others and piece.count == 1 and out.size:
        if piece.layout == transfer.layout and out.dtype == dtype and out.flags.c_contiguous:
            flat, step = out.reshape(-1), _DIRECT_BYTES // dtype.itemsize
            starts = range(0, out.size, step)
            return [partial(span.read_into, flat[i : i + step], i * dtype.itemsize) for i in starts]
        as_stored = np.atleast_1d(piece.layout.from_torch(transfer.layout.to_torch(out)))
        if np.may_share_memory(as_stored, out):  # a reshape may have had to copy
            row_bytes = as_stored[0].size * dtype.itemsize
            rows = max(1, _BLOCK_BYTES // row_bytes)
            read = partial(_read_block, span, dtype, weights)
            starts = range(0, len(as_stored), rows)
            return [partial(read, as_stored[i : i + rows], i * row_bytes) for i in starts]
    weights.copy(out, transfer.values())
    return []


def _read_block(
    span: Span, dtype: np.dtype[Any], weights: Weights, out: np.ndarray[Any, Any], offset: int
) -> None:
    weights.copy(out, span.mapped(offset, out.shape, dtype))
