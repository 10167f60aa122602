"""Turning scores into probabilities that hold."""
