"""The base of the means whose values may be a dict."""

import dataclasses

from xutils._engine import InputSpec, Metric, SampleMean
from xutils._util import InputError


class KeyedMean(SampleMean):
    """A mean with an option `keys`. If that is None, an `Evaluator` finds the keys in the data."""

    keys: tuple[str, ...] | None

    def check_options(self) -> None:
        keys = () if self.keys is None else self.keys
        if not isinstance(keys, tuple) or not all(isinstance(key, str) for key in keys):
            raise InputError(f"keys must be a tuple of strings, got {self.keys!r}")

    def result_keys(self) -> tuple[str, ...] | None:
        return self.keys

    def _input_spec(self) -> InputSpec:
        with_keys = self._with_keys if self.result_keys() is None else None
        return dataclasses.replace(super()._input_spec(), with_keys=with_keys)

    def _with_keys(self, keys: tuple[str, ...]) -> Metric:
        return dataclasses.replace(self, keys=keys)  # type: ignore[call-arg]
