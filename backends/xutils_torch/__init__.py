"""The PyTorch backend of xutils."""
