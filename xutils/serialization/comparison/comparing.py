"""`compare_layers`."""

from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from xutils.backend import Call, ModelAdapter, Runner, Weights, adapter_for
from xutils.serialization.comparison.calls import calls_for
from xutils.serialization.comparison.diagnosis import Diagnoser, intended_differences
from xutils.serialization.comparison.measuring import coarsest, tolerance_of
from xutils.serialization.comparison.pairs import Pairs, setting_causes
from xutils.serialization.comparison.passes import ModelPass
from xutils.serialization.comparison.recording import Recording
from xutils.serialization.comparison.results import LayerComparison
from xutils.serialization.comparison.teacher_forcing import TeacherForcing
from xutils.serialization.location import scratch_folder
from xutils.serialization.tree import model_and_variables
from xutils.serialization.weights import WITHOUT_VALUES, Convert, Rename, summarize_names, tensor_of

_LARGE_ERROR = 0.1  # a relative error that no dtype's rounding explains


def compare_layers(
    model: Any,
    reference: Any,
    *inputs: Any,
    rename: Rename = None,
    convert: Convert = None,
    variables: Any = None,
    reference_inputs: Any = None,
    verbose: bool = True,
) -> LayerComparison:
    """Run a model and its reference in eval mode, and find the first layer that differs.

    Layers are paired as by `load_weights(model, reference)`. Both models are left as they were.

    Args:
        model: A torch, NNX, Linen or Equinox model. An Equinox model with batch norms is the pair
            `(model, state)`.
        reference: Such a model, of any library. A Linen module is bound to its variables.
        *inputs: A small batch, as arrays of any library, with channels first or last. One dict
            stands for keyword arguments.
        rename: From the reference's names to the model's, as for `load_weights`.
        convert: The `convert` that `load_weights` got, so that those weights are checked too.
        variables: The variables of `model`, if it is a Linen module that is not bound.
        reference_inputs: The reference's arguments, as a tuple or a dict, if not `inputs`.
        verbose: Whether to print the table.

    Returns:
        The comparison. Its `first` is the dotted name in `model` of the first layer that differs,
        "<output>" for the code after the last layer, or None if the models agree.

    Notes:
        The table has three relative errors for each layer. `error` is that of the layer's output in
        an ordinary run, so it includes earlier faults and rounding. `alone` is that of its output
        when it gets the reference's input, and points to the layer itself. `before` is that of its
        input when all earlier layers give the reference's outputs, and points to the code between
        layers. Earlier faults are taken out in this way, so one run can report several `findings`.
        If a linear layer's weight was reordered for a flatten, the reference's input is reordered
        to match. A cell is empty where the two models' values differ by design.

        Norms and layers with weights are compared, each by its first input and its first output.
        The lines below the table list the layers that have no counterpart. A layer whose features
        are the reference's in another order is "not comparable", and the code after it is judged
        instead. If the model's output is right, a layer that differs in shape or through `convert`
        is also "not comparable". Outputs are paired by their keys, or by their positions in tuples
        of equal length. Any other output is compared with the nearest output of the reference.

        An error is the larger of the relative errors in the 2-norm and in the maximum norm. The
        coarsest dtype in either model sets the tolerance of one step: 2.8e-14 for float64, 1.5e-5
        for float32, 2.9e-3 for float16 and 2.3e-2 for bfloat16. TF32 and JAX's reduced precision
        are turned off during the runs. A step can magnify rounding, as a softmax of large logits
        does. So an error without a known cause is not a finding if noise of the tolerance's size
        doubles it.

        An Equinox model that takes one sample is mapped over the batch. If the model raises an
        error, that error gets a note about the first layer that differed. The reference runs once,
        and its activations are stored in the temporary folder. The model runs twice, and up to
        three more times with noise.
    """
    if not inputs:
        raise TypeError("compare_layers runs both models: pass a batch of inputs after them")
    if reference_inputs is None:
        reference_inputs = inputs
    elif not isinstance(reference_inputs, tuple):
        reference_inputs = (reference_inputs,)
    runner, calls, ours = _prepare("model", model, variables, inputs)
    ref_runner, ref_calls, theirs = _prepare("reference", reference, None, reference_inputs)
    pairs = Pairs(ours, theirs, rename, convert)
    with scratch_folder() as folder:
        recording = _recording(ref_runner, ref_calls, pairs, folder)
        call, free = _free_pass(runner, calls, pairs, recording)
        dtype = coarsest(pairs.dtypes | recording.dtypes | free.dtypes)
        tolerance = tolerance_of(dtype)
        intended = intended_differences(pairs, free, tolerance)

        def forced(seed: int | None) -> ModelPass:
            run = ModelPass(runner, pairs, recording, TeacherForcing(tolerance, intended, seed))
            run.run(call)
            return run

        diagnoser = Diagnoser(pairs, forced, tolerance)
        results = diagnoser.results(free, intended)
    notes = [f"Also: {remark.text}." for remark in diagnoser.remarks] + _not_compared(pairs, free)
    comparison = LayerComparison(results, tolerance, dtype.name, notes)
    if verbose:
        print(comparison)
    return comparison


def _prepare(
    label: str, model: Any, variables: Any, inputs: tuple[Any, ...]
) -> tuple[Runner, dict[str, Call], Weights]:
    model, variables = model_and_variables(model, variables)
    adapter = adapter_for(model)
    if (runner := adapter.runner(model, variables)) is None:
        raise TypeError(
            f"the {label} must be a torch, NNX, Linen or Equinox model that can be run, and is a "
            f"{type(model).__name__}: load weights into a model first, and wrap a function in one"
        )
    calls = calls_for(runner, inputs)
    weights = _weights(adapter, model, variables, calls)
    for name, array in weights.arrays.items():
        if tensor_of(name, array).unusable == WITHOUT_VALUES:
            raise ValueError(f"the {label}'s {name} has no values: fill it with load_weights first")
    return runner, calls, weights


def _weights(adapter: ModelAdapter, model: Any, variables: Any, calls: dict[str, Call]) -> Weights:
    """Get the model's weights, trying each call: Linen reveals its layers only in a valid call."""
    for call in calls.values():
        with suppress(Exception):
            return cast(Weights, adapter.weights(model, variables, call.kwargs or call.args))
    return cast(Weights, adapter.weights(model, variables, None))


def _recording(runner: Runner, calls: dict[str, Call], pairs: Pairs, folder: Path) -> Recording:
    paths = [layer.pair.source_path for layer in pairs.layers.values()]
    failures: dict[str, Exception] = {}
    for style, call in calls.items():
        try:
            return Recording(runner, call, paths, folder)
        except OSError as error:
            error.add_note(f"The reference's activations go to {folder}: pass a smaller batch")
            raise
        except Exception as error:
            failures[style] = error
    raise _annotated_error("reference", next(iter(failures)), failures)


def _free_pass(
    runner: Runner, calls: dict[str, Call], pairs: Pairs, recording: Recording
) -> tuple[Call, ModelPass]:
    """Run the model with the first call that gives its first layer the reference's input.

    If no call does, use the one that gets furthest, and raise its error if it failed.
    """
    runs = {style: ModelPass(runner, pairs, recording) for style in calls}
    failures: dict[str, Exception] = {}
    for style, run in runs.items():
        try:
            run.run(calls[style])
        except Exception as error:
            failures[style] = error
            continue
        if not run.measured:
            raise ValueError(
                "neither model calls a layer that pairs with one of the other's: check rename=, "
                "and pass Python modules, since TorchScript hides its layers' calls"
            )
        if _starts_alike(run):
            return calls[style], run

    def progress(style: str) -> tuple[bool, bool, int]:
        return _starts_alike(runs[style]), style not in failures, len(runs[style].measured)

    furthest = max(runs, key=progress)
    if furthest not in failures:
        return calls[furthest], runs[furthest]
    raised = _annotated_error("model", furthest, failures)
    if note := _before_the_failure(pairs, runs[furthest]):
        raised.add_note(note)
    raise raised


def _starts_alike(run: ModelPass) -> bool:
    return any(each.input < _LARGE_ERROR for each in list(run.measured.values())[:1])


def _annotated_error(label: str, style: str, failures: dict[str, Exception]) -> Exception:
    error = failures.pop(style)
    error.add_note(f"The {label} raised this for the inputs {style}")
    for other, failure in failures.items():
        error.add_note(f"For the inputs {other}, it raised {failure!r:.160}")
    return error


def _before_the_failure(pairs: Pairs, run: ModelPass) -> str | None:
    """Describe the first difference before a crash: a wrong padding can make a later layer fail."""
    for (path, _), each in run.measured.items():
        if each.mismatch or each.output > _LARGE_ERROR:
            layer = pairs.layers[path]
            causes = [each.mismatch, *setting_causes(layer.pair).values(), *layer.weight_causes]
            return "; ".join(filter(None, [f"Before that, {path} differed", *causes]))
    return f"Up to {list(run.measured)[-1][0]}, the layers agreed" if run.measured else None


def _not_compared(pairs: Pairs, free: ModelPass) -> list[str]:
    called = {path for path, _ in free.measured}
    uncalled = [path for path in pairs.layers if path not in called]
    found = {
        "Not compared, since no call pairs with the reference's": uncalled,
        "Only in the model": pairs.unpaired,
        "Only in the reference": pairs.unused,
    }
    return [f"{title}: {summarize_names(names)}." for title, names in found.items() if names]
