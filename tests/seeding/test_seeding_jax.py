import jax

from tests.serialization.helpers import python, run
from xutils.seeding import generator


def test_a_key_depends_on_its_names_alone():
    with jax.default_prng_impl("rbg"), jax.enable_x64(True):
        assert jax.random.key_data(generator(0, like="jax")).tolist() == [2812945145, 797326245]
    assert jax.jit(lambda x: generator(0, like=x))(1.0) == generator(0, like="jax")


def test_deterministic_adds_a_flag_that_xla_knows():
    code = """
        import os, sys
        from xutils.seeding import set_seed
        for _ in range(2):
            set_seed(0, deterministic=True, backends=["jax"])
        import jax, jax._src.xla_bridge as bridge
        assert not bridge.backends_are_initialized() and "torch" not in sys.modules
        assert jax.device_count("cpu") == 2  # XLA ends the process on a flag it does not know
        print(os.environ["XLA_FLAGS"])
    """
    own = "--xla_force_host_platform_device_count=2"
    flags = run(python(code), XLA_FLAGS=own).stdout.split()
    assert flags == [own, "--xla_gpu_exclude_nondeterministic_ops=true"]
