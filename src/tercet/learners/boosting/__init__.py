"""Gradient-boosted trees on binned columns. docs/architecture.md walks through one tree."""
