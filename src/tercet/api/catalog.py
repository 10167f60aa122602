"""Every learner, with the objectives and the optimizers that it takes."""

import tercet


def catalog() -> dict[str, dict[str, list[str]]]:
    """Map each learner's name to its objectives, and each of those to its optimizers."""
    exported = {name: getattr(tercet, name) for name in dir(tercet)}
    return {
        name: kind.pairings()
        for name, kind in exported.items()
        if isinstance(kind, type) and hasattr(kind, "pairings")
    }
