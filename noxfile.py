"""The checks; `nox --list` describes them. Arguments after `--` go to pytest or the benchmarks."""

import os
import shutil
import sys
import tarfile
import tempfile
import venv
import zipfile
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "uv"
nox.options.error_on_missing_interpreters = False

PROJECT = nox.project.load_toml("pyproject.toml")
TEST_TOOLS = nox.project.dependency_groups(PROJECT, "test")
TORCH = "torch==2.13.0"
NEWEST_PYTHON, COMPILERS_JAX = "3.13", "0.10.2"
CONDA_FORGE = ["--override-channels", "--channel", "conda-forge"]
PACKAGES_OF = {
    "torch": ("torch", "functorch", "pytorch"),
    "jax": ("jax", "flax", "optax", "orbax", "equinox"),
}
QUICK_XLA_FLAGS = (
    "--xla_cpu_use_fusion_emitters=false",
    "--xla_cpu_parallel_codegen_split_count=1",
)
# For torchmetrics' ClusterAccuracy. On a CPU it does without the Triton that it asks for.
ASSIGNMENT = ["--no-deps", "torch-linear-assignment"]
INSTALLED = set()
NO_TESTS = 5  # pytest's exit status
TEST_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",  # the workers already fill the cores
    "PYTHONDONTWRITEBYTECODE": None,  # or each process that a test starts compiles its framework
}

SWEEPS = {
    "torch": "slow and not unoptimised and torch and not jax",
    "others": "slow and not unoptimised and (jax or not torch)",
    "unoptimised": "slow and unoptimised",
}
OF_OTHER_VERSIONS = "not torch and not once and not (jax and slow)"


def install(session, *requirements, python=None):
    """Install with uv, which is much quicker than pip. `python` is the session's by default."""
    python = python or Path(session.bin, "python")
    if TORCH in requirements:  # pip's own settings may name a source of builds without CUDA
        pip_install(session, python, "--no-deps", TORCH)
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", python]
    session.run_install(*uv, *requirements, external=True)


def pip_install(session, python, *arguments):
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    session.run_install(*pip, *arguments, external=True, silent=True)


def run_tests(session, marks, python="python", optimised=True, buffered=True):
    variables = TEST_ENVIRONMENT | ({} if optimised else quick_xla(session, python))
    options = ["-n", "auto", "--dist", "worksteal", "-q", "-m", marks, *session.posargs]
    options += [] if buffered else ["--unbuffered"]
    # A `-k` may leave a part of `sweeps` with nothing.
    codes = [0, NO_TESTS] if session.posargs and marks in SWEEPS.values() else [0]
    session.run(python, "-m", "pytest", *options, env=variables, external=True, success_codes=codes)


def quick_xla(session, python):
    """Variables with which XLA compiles in a third of the time, which is most of a JAX test's."""
    flags = os.environ.get("XLA_FLAGS", "").split()
    for flag in QUICK_XLA_FLAGS:  # one that this XLA does not know is fatal
        trial = ["-c", "import jax; jax.devices('cpu'); print('accepted')"]
        options = {"silent": True, "log": False, "external": True, "success_codes": range(-64, 256)}
        if (
            "accepted"
            in str(session.run(python, *trial, env={"XLA_FLAGS": flag}, **options)).split()
        ):
            flags.append(flag)
    return {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "XLA_FLAGS": " ".join(flags)}


def shared_python(session, without=()):
    """The Python of one environment that has everything, or of a view of it that lacks frameworks.

    A view links to the other packages, so it takes no time, and shares their bytecode.
    """
    whole = Path(".nox/shared").absolute()
    if whole not in INSTALLED:
        if not whole.exists():
            venv.create(whole, symlinks=True)
        tools = nox.project.dependency_groups(PROJECT, "test", "integrations", "lint")
        python = whole / "bin/python"
        install(session, TORCH, "pytorch-msssim", "-e", ".[all]", *tools, python=python)
        pip_install(session, python, *ASSIGNMENT)
        INSTALLED.add(whole)
    if not without:
        return whole / "bin/python"
    view = whole.with_name(f"without-{'-'.join(without)}")
    venv.create(view, symlinks=True, clear=True)
    (packages,) = whole.glob("lib/*/site-packages")
    hidden = tuple(prefix for framework in without for prefix in PACKAGES_OF[framework])
    for package in packages.iterdir():
        if not package.name.startswith(hidden):
            (view / package.relative_to(whole)).symlink_to(package)
    return view / "bin/python"


@nox.session(python=False)
def lint(session):
    """ruff on everything; on the source, the walls between packages and strict mypy."""
    tools = shared_python(session).parent
    for tool, *arguments in (
        ["ruff", "check"],
        ["ruff", "format", "--check"],
        ["lint-imports", "--no-logo"],
        ["mypy"],
    ):
        session.run(tools / tool, *arguments)


@nox.session(python=False)
def numpy(session):
    """What needs no framework, with none installed."""
    run_tests(
        session, "not torch and not jax and not slow", shared_python(session, ["torch", "jax"])
    )


@nox.session(python=False)
def torch(session):
    """The torch tests, without JAX."""
    run_tests(session, "torch and not jax and not slow", shared_python(session, ["jax"]))


@nox.session(python=False)
def jax(session):
    """The JAX tests, without torch."""
    python = shared_python(session, ["torch"])
    run_tests(session, "jax and not torch and not slow", python, optimised=False)


@nox.session(python=False)
def interop(session):
    """What needs both frameworks."""
    run_tests(session, "torch and jax and not slow", shared_python(session))


@nox.session(python=False, default=False)
@nox.parametrize("part", list(SWEEPS), ids=list(SWEEPS))
def sweeps(session, part):
    """The slow tests: every metric through every compiler, more processes, examples and docs."""
    python = shared_python(session)
    run_tests(session, SWEEPS[part], python, optimised=part != "unoptimised", buffered=False)


@nox.session(default=False, reuse_venv=True)
def docs(session):
    """The site, in build/docs/html, with no framework installed. Warnings are errors."""
    session.install("-e", ".[plot]", *nox.project.dependency_groups(PROJECT, "docs"))
    shutil.rmtree("build/docs", ignore_errors=True)  # Sphinx warns only of the pages that it reads
    session.run("sphinx-build", "-M", "html", "docs", "build/docs", "--fail-on-warning", "--quiet")
    session.log("Open build/docs/html/index.html")


def check_archives(session, sdist, built):
    """Both pass twine's check, and hold every licence file that the source has."""
    twine = [sys.executable, "-m", "uv", "tool", "run", "--quiet", "twine"]
    session.run(*twine, "check", "--strict", sdist, built, external=True)
    with tarfile.open(sdist) as source, zipfile.ZipFile(built) as binary:
        held = {
            sdist: {name.partition("/")[2] for name in source.getnames()},
            built: {name.partition(".dist-info/licenses/")[2] for name in binary.namelist()},
        }
    others = [path for top in ("xutils", "backends") for path in Path(top).rglob("LICENSE*")]
    for archive, names in held.items():
        if missing := {"LICENSE", *map(Path.as_posix, others)} - names:
            session.error(f"{archive.name} lacks {sorted(missing)}: see license-files")


@nox.session(default=False)
@nox.parametrize("extra", ["", "torch", "jax", "cli"], ids=["bare", "torch", "jax", "cli"])
def wheel(session, extra):
    """The main job from a wheel, built from the sdist and installed away from the checkout."""
    script = Path("tests/installed.py").absolute()
    with tempfile.TemporaryDirectory() as folder:
        session.run(sys.executable, "-m", "uv", "build", "-q", "--out-dir", folder, external=True)
        (built,) = Path(folder).glob("*.whl")
        if not extra:
            check_archives(session, *Path(folder).glob("*.tar.gz"), built)
        pinned = [TORCH] if extra == "torch" else []
        install(session, f"{built}[{extra}]" if extra else built, *pinned)
        with session.chdir(folder):
            session.run("python", "-I", script, *filter(None, [extra]))


@nox.session(python=NEWEST_PYTHON, default=False)
def newest(session):
    """The newest Python, JAX, Flax and NumPy. Warnings are errors, as in every session."""
    extras = ".[jax,equinox,orbax,urls,text,vision,cli,examples]"
    session.install("--upgrade", "-e", extras, *TEST_TOOLS)
    # With `-m`, the caller may choose slow tests, which need XLA's optimiser.
    run_tests(session, OF_OTHER_VERSIONS, optimised="-m" in session.posargs, buffered=False)


@nox.session(default=False)
def oldest(session):
    """Each dependency but torch at its lower bound."""
    extras = PROJECT["project"]["optional-dependencies"]
    declared = PROJECT["project"]["dependencies"] + [
        requirement for name in extras if name != "torch" for requirement in extras[name]
    ]
    bounds = [requirement.replace(">=", "==") for requirement in declared if ">=" in requirement]
    (fsspec,) = [bound for bound in bounds if bound.startswith("fsspec")]
    bounds.remove(fsspec)
    session.install("-e", ".[examples]", *bounds, *TEST_TOOLS)
    session.install("--no-deps", fsspec)  # Orbax brings gcsfs, which wants a newer one
    run_tests(session, OF_OTHER_VERSIONS, optimised=False)


@nox.session(venv_backend="micromamba|mamba|conda", venv_params=CONDA_FORGE, default=False)
@nox.parametrize(
    "python,build",
    [("3.11", "pytorch-cpu=2.7.0"), (NEWEST_PYTHON, "pytorch-cpu")],
    ids=["oldest", "newest"],
)
def other_torch(session, build):
    """The quick torch tests at its lower bound and at the newest, in conda-forge's small builds."""
    session.conda_install(*CONDA_FORGE, build)
    install(session, "-e", ".[text,vision,cli,examples]", "pytorch-msssim", *TEST_TOOLS)
    run_tests(session, "torch and not jax and not slow")


@nox.session(
    python=NEWEST_PYTHON,
    venv_backend="micromamba|mamba|conda",
    venv_params=CONDA_FORGE,
    default=False,
)
def torchvision(session):
    """Against the peers that need torchvision, which PyPI builds for CUDA: boxes, LPIPS, DISTS."""
    session.conda_install(*CONDA_FORGE, "pytorch-cpu", "torchvision=*=cpu*")
    install(session, "-e", ".[vision,examples]", "torchmetrics", "jax", *TEST_TOOLS)
    install(session, "--no-deps", "lpips==0.1.4", "DISTS-pytorch==0.1")
    if session.posargs[:1] == ["bench"]:
        # Inductor's probe for vector instructions fails to link in conda-forge's build.
        variables = {"TORCHINDUCTOR_VEC_ISA_OK": "1"}
        session.run("python", "-m", "benchmarks.perceptual", env=variables)
        return
    session.run("python", "-c", "import tests.metrics.image.authors")  # or tests would be skipped
    files = ["tests/metrics/test_peers_torch.py", "tests/metrics/image/test_authors_interop.py"]
    chosen = ["-k", "OverUnion or MeanAverage or authors"]
    session.run("python", "-m", "pytest", "-q", *files, *chosen, *session.posargs)


@nox.session(default=False)
@nox.parametrize("target", ["tpu", "h100"], ids=["tpu", "h100"])
def accelerators(session, target):
    """The estimates of an accelerator's real compiler. It needs no device, and gets no network."""
    session.install("-e", ".", f"jax=={COMPILERS_JAX}", *TEST_TOOLS)
    if target == "tpu":
        session.install("libtpu==0.0.42.*")
        variables = {
            "TPU_SKIP_MDS_QUERY": "1",
            "TPU_ACCELERATOR_TYPE": "v5litepod-4",
            "TPU_WORKER_HOSTNAMES": "localhost",
            "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
        }
    else:
        plugin = f"jax-cuda13-pjrt=={COMPILERS_JAX}"
        session.install("--no-deps", plugin, "nvidia-cuda-nvcc==13.*", "nvidia-nvvm==13.*")
        (cuda,) = Path(session.virtualenv.location).glob("lib/*/site-packages/nvidia/cu13")
        variables = {"XLA_FLAGS": f"--xla_gpu_cuda_data_dir={cuda} --xla_gpu_autotune_level=0"}
    tests = ["-m", "pytest", "-q", "-rP", "tests/accelerators/test_compilers_jax.py"]
    variables["XUTILS_TEST_COMPILER"] = target
    session.run("unshare", "-rn", "python", *tests, *session.posargs, env=variables, external=True)


@nox.session(default=False)
def bench(session):
    """The speed ratios. Run it while nothing else runs."""
    install(session, TORCH, "-e", ".[all]", *nox.project.dependency_groups(PROJECT, "bench"))
    pip_install(session, Path(session.bin, "python"), *ASSIGNMENT)
    session.run("python", "-m", "benchmarks", *session.posargs)
    if not session.posargs:
        session.run("python", "-m", "benchmarks.scripts", "--neighbours")
        session.run("python", "-m", "benchmarks.storage")
        session.run("python", "-m", "benchmarks.weights")
        session.run("python", "-m", "benchmarks.bootstrap")
        session.run("python", "-m", "benchmarks.text_and_speech")
        session.run("python", "-m", "benchmarks.retrieval")
        session.run("python", "-m", "benchmarks.vision")
        session.run("python", "-m", "benchmarks.command")
        session.run("python", "-m", "benchmarks.every_peer")
        session.run("python", "-m", "benchmarks.every_peer", "--wide")
        session.run("python", "-m", "benchmarks.memory")
