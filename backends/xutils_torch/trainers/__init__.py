"""What the adapters in `xutils.integrations` must know of Lightning and of transformers."""
