"""The NumPy backend of xutils: plain arrays and trees of them, on the host."""
