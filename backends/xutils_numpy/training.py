"""Training utilities for NumPy."""

from xutils.backend import Training
from xutils_numpy.kernels import KERNELS


class NumpyTraining(Training):
    """NumPy has no optimizers. The defaults provide timing and random crops."""


TRAINING = NumpyTraining(KERNELS)
