"""Densities of rows, and the restoration of rows by them."""
