"""Generative classifiers: a model of each class, and Bayes' rule."""
