"""Filling the gaps of a table, and repairing its unlikely cells."""
