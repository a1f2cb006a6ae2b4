"""The parts of `xutils.integrations` that depend on Lightning or transformers."""
