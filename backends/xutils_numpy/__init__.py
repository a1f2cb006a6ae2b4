"""The NumPy backend of xutils: plain arrays and trees of them, on the host."""

from xutils_numpy.kernels import KERNELS

__all__ = ["KERNELS"]
