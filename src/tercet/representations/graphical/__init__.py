"""Discrete distributions that are products of small tables, and inference in them."""
