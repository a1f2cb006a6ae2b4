"""xutils against the single-framework libraries. Run `python -m benchmarks --help`."""
