"""Bayesian networks, random fields, and models of sequences."""
