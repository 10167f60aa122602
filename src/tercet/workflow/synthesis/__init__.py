"""Synthetic rows: what may be learned from, the generators, and how good their rows are."""
