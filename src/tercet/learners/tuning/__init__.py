"""Searches over the parameters of any estimator, which share work between fits of our own."""
