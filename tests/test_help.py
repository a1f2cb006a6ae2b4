"""`help()` on anything public names every parameter, says what comes back, and shows no more."""

import doctest
import inspect
import pydoc
import re

import pytest

import xutils


def public(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from public(value)
        elif callable(value):
            yield path, value
            for member, method in inspect.getmembers(value, inspect.isfunction):
                # An override has the text of its base. The kinds' methods are the engine's own.
                is_override = method.__doc__ is None and inspect.getdoc(method)
                is_ours = method.__module__.startswith("xutils") and "kinds" not in path
                if is_ours and not is_override and not member.startswith("_"):
                    yield f"{path}.{member}", method


PUBLIC = dict(public(xutils))


def faults_of(value):
    text = inspect.getdoc(value) or ""
    try:
        signature = inspect.signature(value)
    except ValueError:  # a subclass of a builtin
        return
    section = re.search(r"^Args:\n((?:    .*\n?)+)", text, re.MULTILINE)
    described = re.findall(r"^    \**(\w+): \S", section[1] if section else "", re.MULTILINE)
    parameters = [name for name in signature.parameters if name != "self"]
    if described != parameters:
        yield f"describes {described}, but takes {parameters}"
    gives_something = signature.return_annotation not in (None, "None", signature.empty)
    if inspect.isfunction(value) and gives_something and "\nReturns:\n" not in text:
        yield "has no Returns"


def test_every_parameter_and_result_is_described():
    faults = [f"{path} {fault}" for path in PUBLIC for fault in faults_of(PUBLIC[path])]
    assert not faults, "\n".join(faults)


METRICS = set(xutils.metrics.__all__) - {"Batch", "kinds", "register", "registered"}
THAT_DOWNLOAD = {"DISTS", "LPIPS", "dists", "lpips", "perceptual_weights"}


@pytest.mark.parametrize(
    "names",
    [
        METRICS - THAT_DOWNLOAD,
        pytest.param(THAT_DOWNLOAD, marks=[pytest.mark.slow, pytest.mark.once]),
    ],
)
def test_every_metric_has_an_example_that_runs_by_itself(names):
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    for name in names:
        test = parser.get_doctest(
            getattr(xutils.metrics, name).__doc__, {"__name__": "__main__"}, name, None, 0
        )
        assert any(example.want for example in test.examples), name
        runner.run(test)
    assert runner.failures == 0


@pytest.mark.parametrize("path", [path for path in PUBLIC if inspect.isclass(PUBLIC[path])])
def test_no_private_field_is_shown(path):
    cls = PUBLIC[path]
    fields = [*getattr(cls, "__dataclass_fields__", ()), *inspect.get_annotations(cls)]
    text = pydoc.render_doc(cls, renderer=pydoc.plaintext)
    assert not [
        name for name in fields if re.match(r"_\w", name) and re.search(rf"\b{name}\b", text)
    ]
