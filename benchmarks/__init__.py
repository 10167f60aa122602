"""Tercet beside its peers. Each module runs as `python -m benchmarks.NAME [CASE ...]`."""
