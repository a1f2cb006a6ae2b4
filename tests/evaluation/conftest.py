import pytest

from tests.conftest import library_fixture
from tests.libraries import TORCH_COMPILERS, compiled_steps, forget_compiled_steps

framework = library_fixture(*TORCH_COMPILERS, "jax")


@pytest.fixture
def compilations(framework):
    """A function that tells how many steps the framework itself says that it has compiled."""
    forget_compiled_steps()
    if framework.backend == "torch":
        from torch._dynamo.utils import counters

        counters.clear()
        yield lambda: counters["stats"]["unique_graphs"] + sum(counters["graph_break"].values())
    else:
        with compiled_steps() as names:
            yield names.__len__
