from tests.training.conftest import clock  # noqa: F401
