"""Convolution in NumPy, as matrix products."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xutils.backend import Array, Networks

_VALUES_AT_ONCE = 2**21  # of the windows, which are copied side by side


class NumpyNetworks(Networks):
    def conv_relu(
        self, images: Array, filters: Array, bias: Array, stride: int, padding: int
    ) -> Array:
        padded = np.pad(images, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
        windows = sliding_window_view(padded, filters.shape[:2], (1, 2))[:, ::stride, ::stride]
        windows, matrix = np.moveaxis(windows, 3, -1), filters.reshape(-1, len(bias))
        count, height, width = windows.shape[:3]
        features = np.empty((count, height, width, len(bias)), images.dtype)
        rows = max(1, _VALUES_AT_ONCE // (width * len(matrix)))
        several = max(1, rows // height)
        for first in range(0, count, several):
            for top in range(0, height, rows):
                block = slice(first, first + several), slice(top, top + rows)
                out = features[block].reshape(-1, len(bias))  # whole images or rows, so a view
                np.matmul(windows[block].reshape(len(out), -1), matrix, out=out)
                np.maximum(np.add(out, bias, out=out), 0, out=out)
        return features

    def max_pool(self, images: Array, size: int, stride: int) -> Array:
        return functools.reduce(np.maximum, self._windows(images, size, stride, 0))
