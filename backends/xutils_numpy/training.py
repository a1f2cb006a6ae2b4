"""NumPy has no modules or optimizers; the defaults do the rest."""

from xutils.backend import Training
from xutils_numpy.kernels import KERNELS

TRAINING = Training(KERNELS)
