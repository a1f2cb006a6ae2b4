"""Running averages on the host, and the registry of their classes."""

import json
import math
import numbers
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from xutils import distributed
from xutils._util import args_from, is_array
from xutils.backend import to_numpy

Class = TypeVar("Class", bound=type)


class Averager:
    """A weighted running mean. `v` is the mean, and `n` is the total weight.

    Unlike the original helper, this accepts `n=0` in the first call. Values move to the host as
    float64, so no autograd graph stays alive.
    """

    def __init__(self) -> None:
        self.v: Any = 0.0
        self.n = 0.0

    def add(self, v: Any, n: float = 1.0) -> None:
        """Add a value.

        Args:
            v: A number or an array.
            n: Its weight.
        """
        if n := _on_host(n):
            self.v = (self.v * self.n + _on_host(v) * n) / (self.n + n)
            self.n += n

    def item(self) -> Any:
        """Read the mean.

        Returns:
            A float, or a NumPy array if arrays were added.
        """
        return self.v


class AverageMetric:
    """The average of a subclass's `gather_metrics` over batches, weighted by batch size.

    Unlike in the original helper, a key may first appear in a later batch, and is averaged over the
    batches that have it. A missing `pred` or `target` key raises a `KeyError`.

    Args:
        opts: The program's options, kept as `opts`.
        is_distributed: Whether each update adds the values of all processes.
        pred: The key to take from a prediction that is a dict.
        target: The key to take from a target that is a dict.
    """

    def __init__(
        self,
        opts: Any = None,
        is_distributed: bool = False,
        pred: str | None = None,
        target: str | None = None,
    ) -> None:
        self.opts = opts
        self.is_distributed = is_distributed
        self.device = getattr(opts, "dev.device", getattr(opts, "device", "cpu"))
        self._pred_key, self._target_key = pred, target
        self.reset()

    def gather_metrics(self, prediction: Any, target: Any, extras: dict[str, Any]) -> Any:
        """Measure one batch.

        Args:
            prediction: The model's output.
            target: The truth.
            extras: Further values, such as the loss.

        Returns:
            A number, an array of one element, or a dict of them.
        """
        raise NotImplementedError(f"{type(self).__name__} must define gather_metrics")

    def reset(self) -> None:
        # A value that is not in a dict has the key None.
        self._averages: dict[Any, Averager] = defaultdict(Averager)

    def update(
        self,
        prediction: Any,
        target: Any,
        extras: dict[str, Any] | None = None,
        batch_size: int = 1,
    ) -> None:
        """Add a batch.

        Args:
            prediction: The model's output.
            target: The truth.
            extras: Further values, such as the loss.
            batch_size: The batch's weight.
        """
        prediction = _pick(prediction, self._pred_key, "pred")
        target = _pick(target, self._target_key, "target")
        result = self.gather_metrics(prediction, target, {} if extras is None else extras)
        values = result if isinstance(result, Mapping) else {None: result}
        rows = [
            (key, _number(value, key or type(self).__name__), _on_host(batch_size))
            for key, value in values.items()
        ]
        for key, value, weight in _gather_rows(rows) if self.is_distributed else rows:
            self._averages[key].add(value, weight)

    def compute(self) -> float | dict[Any, float]:
        """Read the average.

        Returns:
            A float, a dict of floats, or {} before the first batch.
        """
        named = {key: average for key, average in self._averages.items() if average.n}
        plain = named.pop(None, Averager())
        if not named:
            return float(plain.v) if plain.n else {}
        if plain.v != 0:
            raise ValueError(
                f"{type(self).__name__} got a dict in some batches, a number in others"
            )
        # A batch without a loss gives a plain 0, which counts for every key.
        return {key: mean.v * (mean.n / (mean.n + plain.n)) for key, mean in named.items()}


class Registry(dict[str, Any]):
    """Classes by name."""

    def register(self, name: str) -> Callable[[Class], Class]:
        def add(cls: Class) -> Class:
            if name in self:
                raise ValueError(f"{name!r} is already registered, for {self[name].__name__}")
            self[name] = cls
            return cls

        return add

    def __missing__(self, name: str) -> Any:
        raise KeyError(f"{name!r} is not registered: there are {', '.join(self)}")


METRICS_REGISTRY = Registry()


@args_from(AverageMetric)
@METRICS_REGISTRY.register(name="loss")
class LossMetric(AverageMetric):
    """The average of `extras["loss"]`.

    Unlike the original helper, this accepts plain numbers inside a dict, and leaves that dict
    unchanged.
    """

    def gather_metrics(self, prediction: Any, target: Any, extras: dict[str, Any]) -> Any:
        return _extra(extras, "loss")


@args_from(AverageMetric)
@METRICS_REGISTRY.register(name="grad_norm")
class GradNormMetric(AverageMetric):
    """The average of `extras["grad_norm"]`. Strings in a dict are dropped.

    Unlike the original helper, this accepts plain numbers inside a dict, and leaves that dict
    unchanged.
    """

    def gather_metrics(self, prediction: Any, target: Any, extras: dict[str, Any]) -> Any:
        return _extra(extras, "grad_norm", dropping=(str,))


def _extra(extras: Mapping[str, Any] | None, name: str, dropping: tuple[type, ...] = ()) -> Any:
    extra = None if extras is None else extras.get(name)
    if not isinstance(extra, Mapping):
        return 0.0 if extra is None else _number(extra, f"extras[{name!r}]")
    return {
        key: _number(value, f"extras[{name!r}][{key!r}]")
        for key, value in extra.items()
        if key is not None and not isinstance(value, dropping)
    }


def _pick(value: Any, key: str | None, option: str) -> Any:
    if key is None or not isinstance(value, Mapping):
        return value
    if key not in value:
        raise KeyError(f"{option}={key!r} is not among the keys {list(value)}")
    return value[key]


def _number(value: Any, name: str) -> float:
    if isinstance(value, numbers.Real) or (is_array(value) and math.prod(value.shape) == 1):
        return float(np.reshape(_on_host(value), ()))
    got = f"shape {tuple(value.shape)}" if is_array(value) else type(value).__name__
    raise ValueError(f"{name} must be a number or an array of one element, got {got}")


def _on_host(value: Any) -> Any:
    """Convert to a Python float or a float64 NumPy array, so that no autograd graph stays alive."""
    if not is_array(value):
        return float(value)
    array = to_numpy(value).astype(np.float64)
    return array if array.ndim else float(array)


def _gather_rows(rows: list[Any]) -> list[Any]:
    """Gather every process's rows. They are sent as JSON, because their keys may differ."""
    lines = distributed.all_gather(np.frombuffer(f"{json.dumps(rows)}\n".encode(), np.uint8))
    return [row for line in lines.tobytes().splitlines() for row in json.loads(line)]
