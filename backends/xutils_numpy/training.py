"""NumPy has no modules or optimizers; the defaults do the rest."""

from xutils.backend.training import Training
from xutils_numpy.arrays import ARRAYS

TRAINING = Training(ARRAYS)
