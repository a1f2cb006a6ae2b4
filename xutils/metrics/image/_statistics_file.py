"""The `.npz` files of `mu` and `sigma`, in which FID's tools share the statistics of a data set."""

import hashlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from xutils._engine import Gaussian
from xutils._util import InputError, PathLike, atomic_write, local_path, open_npz
from xutils.backend import Array, Kernels, host, to_numpy
from xutils.metrics.image._frechet import squared_frechet_distance

_MOST_ROUNDING = 1e-3  # relative to the largest variance
# Relative to the eigenvalues' root mean square. float32 gives up to 2e-6, and float16 about 5e-4.
_MOST_NOISE = 2e-5
_COMPUTE_AGAIN = "compute it again from the features, in float64: np.cov(features, rowvar=False)"


class Statistics:
    """The mean and covariance of a set of features. Equal values make equal objects.

    `arrays` holds `mu` and `sigma`, and perhaps more. `name` is what errors call it.
    """

    KEYS = ("mu", "sigma")

    def __init__(self, arrays: Mapping[str, Any], name: str) -> None:
        if not set(self.KEYS) <= set(arrays):
            raise InputError(
                f"{name} holds {list(arrays)!r:.200}, but statistics need 'mu' and 'sigma': save "
                "the features' mean and covariance under those names"
            )
        mu, sigma = (_finite_floats(arrays, key, name) for key in self.KEYS)
        self.mu, self.sigma = mu.reshape(-1), np.atleast_2d(sigma)
        if not mu.size or mu.squeeze().ndim > 1 or self.sigma.shape != (mu.size, mu.size):
            raise InputError(
                f"{name} has mu of shape {mu.shape} and sigma of shape {sigma.shape}: save a mean "
                "of shape (features,), and a covariance of shape (features, features)"
            )
        self.name, self.width = name, mu.size
        digest = hashlib.sha256(self.mu.data)
        digest.update(self.sigma.data)
        self.digest = digest.hexdigest()[:16]
        rounded = self.mu.astype(np.float32).astype(np.float64)  # for a device without float64
        # With a weight of 2, the scatter is the covariance.
        counts = np.array(2.0), np.array(_checked_rank(self.sigma, name) + 1.0)
        self._parts = (*counts, rounded, self.mu - rounded, self.sigma)

    @classmethod
    def read(cls, path: PathLike) -> Self:
        with open_npz(path) as arrays:
            return cls(arrays, str(path))

    @staticmethod
    def check_path(path: PathLike) -> None:
        if local_path(path).suffix != ".npz":
            raise InputError(f"{path} must end in .npz, by which FID's tools know statistics")

    def distance_to(self, other: Self) -> float:
        first, second = (own.as_gaussian(host(), None) for own in (self, other))
        return float(squared_frechet_distance(host(), first, second))

    def as_gaussian(self, ops: Kernels, like: Array) -> Gaussian:
        return Gaussian(*[ops.asarray(part, like) for part in self._parts])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Statistics) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<statistics {self.digest}>"  # states store this text, so it must not change


def write_statistics(path: PathLike, total: Gaussian) -> None:
    Statistics.check_path(path)
    if not (np.isfinite(total.mean).all() and np.isfinite(total.scatter).all()):
        raise InputError("some features are NaN or infinite: mend the network, or mask the samples")
    with atomic_write(path) as file:
        np.savez(file, mu=total.mean, sigma=total.scatter / (total.weight - 1))


def _finite_floats(arrays: Mapping[str, Any], key: str, name: str) -> np.ndarray[Any, Any]:
    """Copy an array to a form whose bytes depend only on its values."""
    cure = "save it as an array of float32 or float64"
    try:
        array = to_numpy(arrays[key])
    except ValueError as error:
        raise InputError(f"{name}: cannot read {key} ({error}): {cure}") from error
    if key == "sigma" and array.dtype.kind in "fV" and array.itemsize < 4:  # bfloat16's kind is V
        raise InputError(f"{name} has a sigma in half precision: {_COMPUTE_AGAIN}")
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} has {key} of dtype {array.dtype}: {cure}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} has NaN or infinity in {key}: compute the statistics again")
    floats = np.array(array, "<f8", order="C")
    floats += 0.0  # turns -0.0 into 0.0
    return floats


def _checked_rank(sigma: np.ndarray[Any, Any], name: str) -> int:
    """Count the eigenvalues that are more than rounding errors. Raise if it is no covariance."""
    values = np.linalg.eigvalsh(sigma)
    # Rounding moves an eigenvalue of 0 either way, so the negative ones show how far.
    noise = max(-values[0], 0.0)
    is_symmetric = np.abs(sigma - sigma.T).max() <= _MOST_ROUNDING * sigma.diagonal().max()
    if not is_symmetric or noise > _MOST_NOISE * np.sqrt(np.mean(values**2)):
        raise InputError(
            f"{name} has a sigma that is not symmetric and positive semidefinite, so it is no "
            f"covariance, or one that half precision or TF32 has rounded: {_COMPUTE_AGAIN}"
        )
    return int(np.count_nonzero(values > 2 * noise))
