"""Clustering: groups of rows, found without labels."""
