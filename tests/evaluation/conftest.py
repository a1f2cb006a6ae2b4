import logging

import pytest

from xutils.evaluation import _compiling


@pytest.fixture
def compilations(framework, caplog):
    """A function that tells how many steps the framework itself says that it has compiled."""
    _compiling._compiled.cache_clear()
    if framework.backend == "torch":
        from torch._dynamo.utils import counters

        counters.clear()
        yield lambda: counters["stats"]["unique_graphs"] + sum(counters["graph_break"].values())
    else:
        import jax

        with jax.log_compiles(), caplog.at_level(logging.WARNING):
            yield lambda: sum(text.startswith("Compiling jit(step)") for text in caplog.messages)
