from tests.conftest import library_fixture

lib = library_fixture("numpy", "strict", "strict-float32", "torch", "jax", "jax-x64")
