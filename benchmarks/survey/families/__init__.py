"""Each module lists its `CASES`."""
