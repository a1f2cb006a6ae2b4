"""The NumPy backend of xutils: plain arrays and trees of them, on the host."""

# mypy: implicit-reexport

from xutils_numpy.kernels import KERNELS
