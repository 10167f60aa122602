"""A model that learns from a stream. Nothing here imports scikit-learn."""

from tercet.workflow.online.session import continued

__all__ = ["continued"]
