"""Wall-clock timers, and timing of work that runs on a device."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xutils._util import is_array, tree_leaves, tree_map
from xutils.backend import (
    Array,
    adapter_for,
    arrays_for,
    backend_for,
    call_model,
    eval_mode,
    imported_backends,
    with_keyword_fallback,
)
from xutils.training._counter import check_integer


class Timer:
    """A stopwatch on a monotonic clock, running from its creation."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._start = time.perf_counter()

    def elapsed(self) -> float:
        """Read the clock, without waiting for pending work on a device.

        Returns:
            The seconds since the start.
        """
        return time.perf_counter() - self._start


def format_duration(seconds: float) -> str:
    """Format a duration.

    Args:
        seconds: The duration.

    Returns:
        Seconds, minutes or hours, to one decimal.

    >>> format_duration(12.34), format_duration(5400)
    ('12.3s', '1.5h')
    """
    if seconds >= 3600:
        return f"{seconds / 3600:.1f}h"
    return f"{seconds / 60:.1f}m" if seconds >= 60 else f"{seconds:.1f}s"


class SectionTimer:
    """Times named parts of a loop, including device work. `seconds` holds the moving averages.

    The times are in seconds per sample. Before and after its block, a section waits for the devices
    of every imported framework. On torch, it waits for each GPU that the process uses.

    Args:
        smoothing: The decay of the exponential moving average. A new time has the weight
            `1 - smoothing`.
        warmup: How many of a section's first times to leave out of its average, since they include
            compiling. `seconds` still shows each of them until the next time arrives.

    >>> timer = SectionTimer()
    >>> with timer.section("load", samples=32):
    ...     batch = list(range(32))
    >>> list(timer.seconds)
    ['load']
    """

    def __init__(self, smoothing: float = 0.98, *, warmup: int = 1) -> None:
        if not 0 <= smoothing < 1:
            raise ValueError(f"smoothing must be at least 0 and below 1, got {smoothing}")
        self.smoothing = smoothing
        self.warmup = check_integer(warmup, "warmup")
        self.seconds: dict[str, float] = {}
        self._runs: Counter[str] = Counter()

    @contextmanager
    def section(self, name: str, samples: int = 1) -> Iterator[None]:
        """Time a block. Work that was pending before it does not count.

        Args:
            name: The block's key in `seconds`.
            samples: The number of samples in the block. The time is divided by it.

        Returns:
            A context manager.
        """
        samples = check_integer(samples, "samples", minimum=1)
        _wait_for_devices()
        timer = Timer()
        yield
        _wait_for_devices()
        new = timer.elapsed() / samples
        old = self.seconds.get(name, new) if self._runs[name] > self.warmup else new
        self.seconds[name] = new + self.smoothing * (old - new)
        self._runs[name] += 1


class InferenceTime(NamedTuple):
    """Statistics of the time for one call, in seconds.

    Args:
        mean: The mean of the timed calls.
        std: Their standard deviation.
        median: Their median.
        p95: Their 95th percentile.
        first_call: The time of the first call, which includes compiling. The other fields leave it
            out.
    """

    mean: float
    std: float
    median: float
    p95: float
    first_call: float


def measure_inference_time(
    model: Any,
    inputs: Any,
    *,
    variables: Any = None,
    jit: bool | None = None,
    repetitions: int = 300,
    warmup: int = 10,
) -> InferenceTime:
    """Time `model(inputs)` on the model's device, in eval mode and without gradients.

    Args:
        model: As in `evaluate`.
        inputs: The model's argument, or a dict of its keyword arguments.
        variables: The weights of a Linen module or of a function.
        jit: Whether to compile the model. The default is True on JAX and False on torch.
        repetitions: How many calls to time.
        warmup: How many untimed calls to make first. The first call compiles.

    Returns:
        The times.

    Notes:
        The inputs are moved to the model's device before the timing starts. `jit` applies to torch,
        NNX and Equinox modules, and to Linen modules or functions with their `variables`. Any other
        callable is compiled only with `jit=True`, and the modules that it holds are put in eval
        mode.

        On a torch GPU, the clock is a pair of CUDA events. That path has not been run on a GPU.
        Elsewhere it is the host's clock, which stops when the result is ready.

    >>> import numpy as np
    >>> times = measure_inference_time(np.sort, np.ones(100), repetitions=20)
    >>> times.median <= times.p95
    True
    """
    repetitions = check_integer(repetitions, "repetitions", minimum=1)
    warmup = check_integer(warmup, "warmup", minimum=1)
    with eval_mode(model, variables):

        def start(by_name: bool) -> tuple[Callable[[], Any], Array, Any, float]:
            call, like = _prepare(model, by_name, inputs, variables, jit)
            _wait_for_devices()
            timer = Timer()
            output = call()
            _wait_for_devices()
            return call, like, output, timer.elapsed()

        call, like, output, first_call = with_keyword_fallback(start, inputs)
        clock = backend_for([like, output]).training
        like = arrays_for(like, *tree_leaves(output))[1]
        del output
        seconds = [clock.time_call(call, like) for _ in range(warmup - 1 + repetitions)]
    timed = np.array(seconds[-repetitions:])
    figures = timed.mean(), timed.std(), np.median(timed), np.percentile(timed, 95), first_call
    return InferenceTime(*map(float, figures))


def _prepare(
    model: Any, by_name: bool, inputs: Any, variables: Any, jit: bool | None
) -> tuple[Callable[[], Any], Array]:
    """Return the call to time, with its inputs on the model's device, and any array there."""
    backend = backend_for([model, variables, inputs])
    adapter = adapter_for(getattr(model, "__self__", model))
    ops, split = backend.ops, adapter.split(model, variables)
    if split is None:
        call = backend.training.bind(partial(call_model, model, by_name), (inputs,), bool(jit))
        return call, arrays_for(*tree_leaves(inputs))[1]
    build = split.build
    inputs = tree_map(lambda x: ops.asarray(x, split.like) if is_array(x) else x, inputs)
    if not (ops.compiler.is_on_by_default if jit is None else jit):
        built = build(split.weights, split.carried)
        return partial(call_model, built, by_name, inputs), split.like

    def forward(weights: Any, carried: Any, inputs: Any) -> Any:
        return call_model(build(weights, carried), by_name, inputs)

    return backend.training.bind(forward, (split.weights, split.carried, inputs), True), split.like


def _wait_for_devices() -> None:
    for backend in imported_backends():
        backend.ops.wait()
