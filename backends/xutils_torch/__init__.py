"""The PyTorch backend of xutils."""

import xutils
