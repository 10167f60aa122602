"""The steps from a table to a tested model: check, split, search, blend, decide, test, diagnose."""
