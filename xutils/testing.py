"""Checks for a metric of your own. They need no test framework."""

import contextlib
import copy
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import ml_dtypes
import numpy as np

from xutils._engine import Inputs, is_numeric, plan_of, to_host
from xutils._util import flatten_names, tree_leaves, tree_map
from xutils.backend import NAMES, Array, arrays_like
from xutils.evaluation import Evaluator
from xutils.metrics import Bootstrap, ByQuery, Interval, Metric, PerSample, Running, SampleMean

__all__ = ["check_metric"]

# These sum to no more than their count, so repeated rows fit into any capacity that the inputs fit.
_WEIGHTS = (0, 1, 0, 2, 1, 0, 3)
_CURES = {
    "in place": "Write `x = x - y` for `x -= y`, and copy a list before you change it.",
    "bounds": "Correct the formula, result_bounds, or is_fraction, which bounds each row's value.",
    "direction": "Key higher_is_better by the keys of the result, or make it True or False.",
    "backend": "Use batch.xp in place of one library's functions, and xp.where in place of if; in "
    'mean_of, use operators. For a metric of one framework, pass backends=["torch"] or ["jax"].',
    "splitting": "Compute each sample's values from its row alone, and let the kinds reduce them.",
    "merging": "A kind's merge must give the state of the samples of both its arguments.",
    "empty state": "A kind's merge with its empty field must change nothing.",
    "mask": "Let the built-in kinds reduce the samples' values: they apply the mask.",
    "padding": "Keep rows apart, clip labels, and read Samples as xp.where(weight > 0, value, 0).",
    "weights": "Let the built-in kinds reduce the values, and read the weight column of Samples.",
    "half precision": "Widen each input with batch.ops.floating before any arithmetic.",
    "narrow integers": "Widen each input with batch.ops.floating before arithmetic can wrap it.",
    "compiling": "Use batch.xp.where or batch.reject in place of a branch on the inputs' values.",
    "saving": "A kind's restore must undo its save, and options must survive pickling.",
}


def check_metric(
    metric: Metric,
    *inputs: Any,
    backends: Sequence[Any] | None = None,
    rtol: float = 1e-4,
    **extras: Any,
) -> None:
    """Check that a metric gives the same result however its samples arrive.

    The formula itself is not checked. These checks run on each backend:

    - splitting: several batches, including a single row and an empty batch, equal one batch.
    - merging, empty state: merged states equal one stream in any order, and an empty state adds
      nothing.
    - mask, padding: a mask equals dropping the rows, even if they hold NaN or the label -100.
    - weights: integer weights equal repeating the rows.
    - half precision: float16 and bfloat16 equal the same values in float32.
    - narrow integers: integers of 8 or 16 bits equal the same values in int32, unless the metric
      refuses int32 or divides by the dtype's range, such as 255.
    - in place: no input or state is changed.
    - bounds: each result lies within `result_bounds`, and has the keys that the tag names. If
      `is_fraction` gives the bounds, each row's value lies within them too.
    - direction: the result has the keys that `higher_is_better` names.
    - saving: an `Evaluator` resumes from its `state_dict`, and from a pickle if the metric can be
      pickled.
    - backend, compiling: each framework gives the first backend's result, both eager and traced. A
      host metric is not traced, and on torch neither is a state that grows.

    Any input or extra whose length equals the number of rows is split by row. So if an extra is
    for the whole batch, such as a cost for each class, pass a different number of rows.

    `Running` is compared with the rows in its window. A `Bootstrap` without `unit` gets a unit for
    each row. `Bootstrap`, `Interval` and `PerSample` get weights of only 0 and 1, because a
    repeated row is a further sample to them. `ByQuery` gets no weights. So also check a wrapped
    metric by itself.

    Args:
        metric: The metric to check.
        *inputs: One batch of 7 or more varied rows, as `Metric.update` takes it.
        backends: Names of backends, or arrays whose library and device to use. The first gives
            the expected results. By default NumPy, and then each installed framework. If any of
            them lacks float64, all get inputs that are rounded to float32's precision. For a
            metric that calls torch's functions, pass `["torch"]`.
        rtol: The relative tolerance. The absolute tolerance is a tenth of it, and shrinks in
            proportion for a result that stays below 1 on the inputs and on parts of them. Raise
            it for a result that float32 rounds by more than 1 part in 10,000.
        **extras: Inputs by name, other than `mask` and `weights`.

    Raises:
        AssertionError: If a check fails. The message names the check, the values and a cure.
        ValueError: If the checks could not fail, because the result is NaN or is the same for
            parts of the inputs as for all.

    >>> import numpy as np
    >>> from xutils import metrics as M
    >>> pred, target = np.random.default_rng(0).normal(size=(2, 20))
    >>> check_metric(M.MAE(), pred, target, backends=["numpy"])
    """
    if not isinstance(metric, Metric):
        raise TypeError(f"{metric!r} is not a metric: pass an instance, or mean_of(function)")
    if isinstance(backends, str):
        raise TypeError(f"backends must be a list: pass backends=[{backends!r}]")
    if len(inputs) > 2 or {"mask", "weights"} & set(extras):
        raise ValueError("pass only pred, target and extras: the checks make the mask and weights")
    given = dict(zip(plan_of(metric).positional_names(len(inputs), extras), inputs, strict=True))
    batch = _map_columns(partial(_as_column, metric), to_host(given | extras))
    reference, backends = None, backends or list(filter(find_spec, NAMES))
    if not all(ops.keeps_float64(like) for ops, like in map(arrays_like, backends)):
        batch = tree_map(lambda x: x.astype("f4").astype(x.dtype) if _kind(x) == "f" else x, batch)
    for like in backends:
        runner = _Runner(metric, batch, like, rtol)
        _check_states(runner, reference := reference or runner)
        _check_compiling_and_saving(runner, reference)
    by_row = isinstance(metric, SampleMean) and metric.is_fraction and not metric.per_sample_hint
    if by_row and type(metric).result_bounds is SampleMean.result_bounds:
        _Runner(PerSample(metric), batch, backends[0], rtol).result(batch)  # checks the bounds


class _Runner:
    """Runs a metric on one backend. Every call checks for changes in place, and the bounds."""

    def __init__(self, metric: Metric, batch: Inputs, like: Any, rtol: float) -> None:
        self.metric, self.batch, self.rtol, self.empty = metric, batch, rtol, metric.init(like)
        self.ops, self.like = arrays_like(like)
        self.library = self.ops.xp.__name__.partition(".")[0].removeprefix("xutils_")
        self.scales: dict[str, float] = {}  # each result's largest finite magnitude
        self.layers = [metric]
        while isinstance(inner := getattr(self.layers[-1], "metric", None), Metric):
            self.layers.append(inner)
        columns = tree_leaves(batch, lambda x: isinstance(x, list))
        self.size = next((len(x) for x in columns if isinstance(x, list) or np.ndim(x)), 0)
        if self.size < len(_WEIGHTS):
            raise ValueError(f"the inputs have {self.size} rows: pass {len(_WEIGHTS)} or more")
        plan = plan_of(metric)
        if self.has(Bootstrap) and "unit" not in {*batch, *plan.inputs.sources}:
            self.batch = batch | {"unit": np.arange(self.size)}
        self.window = sum(layer.window for layer in self.layers if isinstance(layer, Running))
        is_free = "weights" not in {*plan.inputs.sources, *plan.inputs.refused}
        self.takes_weights = is_free and not self.has(ByQuery)
        grows = any(kind.grows for kind in plan.schema.values())
        self.is_traceable = is_numeric(batch) and not (grows or metric.measures_on_host)
        compiles = self.is_traceable and self.ops.compiler.is_on_by_default
        self.step = self.ops.compiler.jit(metric.update) if compiles else metric.update

    def has(self, *wrappers: type) -> bool:
        return any(isinstance(layer, wrappers) for layer in self.layers)

    def rows(self, index: Array) -> Inputs:
        def take(x: Any) -> Any:
            if isinstance(x, list):
                return [x[i] for i in index] if len(x) == self.size else x
            return x[index] if np.shape(x)[:1] == (self.size,) else x

        return _map_columns(take, self.batch)

    def only(self, index: Array) -> Inputs:
        """A batch of these rows. Where each new shape costs a compilation, a mask picks them."""
        if not self.ops.compiler.compiles_each_operation:
            return self.rows(index)
        ones = {"weights": np.ones(self.size)} if self.takes_weights else {}
        return self.batch | ones | {"mask": np.isin(np.arange(self.size), index)}

    def padded(self, kept: Array) -> Inputs:
        """The batch with NaN, or with the label -100, in the rows that are not `kept`."""

        def spoil(x: Any) -> Any:
            if _kind(x) not in "fiu" or x.shape[:1] != (self.size,):
                return x
            garbage = np.array(np.nan if _kind(x) == "f" else -100).astype(x.dtype)
            return np.where(kept.reshape(-1, *[1] * (x.ndim - 1)), x, garbage)

        return _map_columns(spoil, self.batch)

    def convert(self, batch: Inputs) -> Any:
        own = copy.deepcopy(batch)  # the metric may change it in place
        return tree_map(lambda x: self.ops.asarray(x, self.like) if _kind(x) in "biuf" else x, own)

    def call(self, function: Callable[..., Any], /, *states: Any, **batch: Any) -> Any:
        before, result = _contents([states, batch]), function(*states, **batch)
        if _contents([states, batch]) != before:
            raise self.failure("in place", "an input or a state was changed")
        return result

    def state(self, *batches: Inputs) -> Any:
        state = self.empty
        for batch in batches:
            state = self.call(self.step, state, **self.convert(batch))
        return state

    def compute(self, state: Any) -> Inputs:
        result = flatten_names({"result": to_host(self.call(self.metric.compute, state))})
        bounds = self.metric.result_bounds
        for key, ends in bounds.items() if isinstance(bounds, Mapping) else [("result", bounds)]:
            if not (own := {n: x for n, x in result.items() if f"/{key}/" in f"/{n}/"}):
                raise self.failure("bounds", f"the key {key!r} is not in {list(result)}")
            for name, x in own.items():
                is_score = not name.endswith(("/std_error", "/undefined", "/id"))
                if is_score and not self.is_close(name, x, np.clip(x, *ends)):
                    raise self.failure("bounds", f"{name} is {x}, which is outside {ends}")
        direction = self.metric.higher_is_better
        for key in direction if isinstance(direction, Mapping) else ():
            if not any(key in name.split("/")[1:] for name in result):
                raise self.failure("direction", f"the key {key!r} is not in {list(result)}")
        return result

    def result(self, *batches: Inputs) -> Inputs:
        return self.compute(self.state(*batches))

    def is_close(self, name: str, got: Any, expected: Any) -> bool:
        if np.shape(got) != np.shape(expected) or np.asarray(got).dtype.kind in "OUT":
            return np.array_equal(got, expected)
        atol = self.rtol / 10 * min(self.scales.get(name) or 1, 1)
        return np.allclose(got, expected, self.rtol, atol, equal_nan=True)

    def expect(self, got: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
        for name in {**expected, **got}:
            if not self.is_close(name, own := got.get(name, []), wanted := expected.get(name, [])):
                raise self.failure(self.check, f"{name} is {own}, but should be {wanted}")

    @contextlib.contextmanager
    def checking(self, check: str, except_for: type[Exception] = AssertionError) -> Iterator[None]:
        """Name the check for `expect`, and count an error as its failure."""
        self.check = check
        try:
            yield
        except (AssertionError, except_for):
            raise
        except Exception as error:
            raise self.failure(check, f"it raised {error!r}") from error

    def failure(self, check: str, finding: str) -> AssertionError:
        failed = f"{type(self.metric).__name__} fails the {check} check on {self.library}"
        return AssertionError(f"{failed}: {finding}. {_CURES[check]}")


def _check_states(run: _Runner, reference: _Runner) -> None:
    rows = np.arange(run.size)
    parts = np.split(rows, [1, 1, run.size // 2])  # one row, no rows, and two larger batches
    roles = np.random.default_rng(0).permutation(rows) % len(_WEIGHTS)
    kept, weights = ~np.isin(roles, (0, 1)), np.take(_WEIGHTS, roles)
    weights = np.minimum(weights, 1) if run.has(Bootstrap, Interval, PerSample) else weights
    merge = partial(run.call, run.metric.merge)

    def of_rows(*index: Array) -> Inputs:
        return reference.result(reference.rows(np.concatenate(index)))

    with reference.checking("backend", except_for=ValueError):  # a ValueError blames the inputs
        whole = of_rows(rows)
    if all(np.all(x != x) for x in whole.values()):
        raise ValueError("the result is NaN, so no check could fail: pass rows that give a number")
    with reference.checking("splitting"):
        subsets = [of_rows(index) for index in (rows[kept], parts[3], rows[: run.size // 2])]
    for name in whole:
        floats = [own[name] for own in (whole, *subsets) if _kind(own[name]) == "f"]
        run.scales[name] = max([abs(x[np.isfinite(x)]).max(initial=0) for x in floats], default=0)
    with run.checking("backend"):
        run.expect(run.result(run.only(rows)), whole)
    with run.checking("splitting"):
        run.expect(run.result(*map(run.only, parts)), of_rows(*parts[-run.window :]))
    if all(run.is_close(name, own[name], whole[name]) for own in subsets for name in whole):
        raise ValueError("parts of the inputs give the same result as all: pass more varied rows")
    with run.checking("merging"):
        a, b, c, d = [run.state(run.only(part)) for part in parts]
        run.expect(run.compute(merged := merge(merge(a, b), merge(c, d))), whole)
        backwards = of_rows(*parts[::-1]) if run.metric.result_is_ragged else whole
        run.expect(run.compute(merge(d, merge(c, merge(b, a)))), backwards)
    with run.checking("empty state"):
        run.expect(run.compute(merge(run.empty, merge(merged, run.empty))), whole)
    with run.checking("mask"):
        masked = run.only(rows) | {"mask": kept}
        run.expect(run.result(masked), of_rows(rows[kept]))
    with run.checking("padding"):
        run.expect(run.result(masked | run.padded(kept)), of_rows(rows[kept]))
    if run.takes_weights:
        with run.checking("weights"):
            weighted = masked | run.padded(kept & (weights > 0)) | {"weights": 1.0 * weights}
            run.expect(run.result(weighted), of_rows(np.repeat(rows, kept * weights)))
    for dtype in (np.float16, ml_dtypes.bfloat16) if hasattr(run.ops.xp, "float16") else ():
        with run.checking("half precision"), np.errstate(over="ignore"):
            half = _with_floats(run.batch, dtype)
            run.expect(run.result(half), reference.result(_with_floats(half, np.float32)))
    _check_narrow_integers(reference, whole)


def _check_compiling_and_saving(run: _Runner, reference: _Runner) -> None:
    """Run eager and traced. Then save an `Evaluator` halfway, and resume it on the reference."""
    whole = reference.result(run.batch)
    traced = {"compiling": run.ops.compiler.trace(run.metric.update)} if run.is_traceable else {}
    for check, step in {"backend": run.metric.update, **traced}.items():
        with run.checking(check):
            run.expect(run.compute(run.call(step, run.empty, **run.convert(run.batch))), whole)
    first, second = map(run.rows, np.array_split(np.arange(run.size), 2))
    unbroken, started, resumed = [Evaluator({"result": run.metric}) for _ in range(3)]
    pickled = None
    for half in (first, second):
        unbroken.update(**reference.convert(half))
    with run.checking("compiling"):  # on JAX, an Evaluator compiles even for a growing state
        started.update(**run.convert(first))
    with run.checking("saving"):
        resumed.load_state_dict(started.state_dict())
        with contextlib.suppress(pickle.PicklingError, AttributeError):  # raised for a lambda
            pickled = pickle.dumps(resumed)
        resumed = pickle.loads(pickled) if pickled else resumed
        resumed.update(**reference.convert(second))
        run.expect(resumed.compute(), unbroken.compute())


def _check_narrow_integers(run: _Runner, whole: Inputs) -> None:
    """A metric may refuse wide integers, or read narrow ones as fractions of their range."""

    def result(widen: Callable[[Array], Array]) -> Inputs:
        wide = tree_map(lambda x: widen(x) if _kind(x) in "iu" and x.itemsize < 4 else x, run.batch)
        return run.result(wide)

    run.check, expected = "narrow integers", whole
    with contextlib.suppress(Exception):
        expected = result(lambda x: x.astype(np.int32))
        run.expect(whole, result(lambda x: x / (np.iinfo(x.dtype).max + (_kind(x) == "i"))))
        return
    run.expect(whole, expected)


def _map_columns(function: Callable[[Any], Any], batch: Inputs) -> Inputs:
    """Apply `function` to each input, or to each entry of an input that is a dict."""
    return dict(tree_map(function, batch, is_leaf=lambda x: not isinstance(x, Mapping)))


def _as_column(metric: Metric, value: Any) -> Any:
    """An input as an array of numbers, or else as a list of the samples."""
    if isinstance(value, (list, tuple)) and (metric.measures_on_host or not is_numeric(value)):
        return list(value)
    array = np.asarray(value)
    return array if _kind(array) in "biuf" else array.tolist()


def _with_floats(batch: Inputs, dtype: Any) -> Inputs:
    return _map_columns(lambda x: x.astype(dtype) if _kind(x) == "f" else x, batch)


def _kind(value: Any) -> str:
    """NumPy's letter for the dtype, with "f" for bfloat16 and "O" for what is no NumPy array."""
    return value.dtype.kind.replace("V", "f") if isinstance(value, np.ndarray) else "O"


def _contents(tree: Any) -> list[Any]:
    return [x.tobytes() if _kind(x) != "O" else repr(x) for x in tree_leaves(to_host(tree))]
