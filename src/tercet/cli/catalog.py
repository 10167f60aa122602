"""tercet catalog."""

from tercet.cli.terminal import say, say_wrapped


def command() -> None:
    """List the learners, objectives and optimizers that pair up."""
    from tercet.api.catalog import catalog

    for learner, pairings in catalog().items():
        say(learner)
        if not pairings:
            say("  fixed, or those of the learners that it is built on")
        by_optimizers: dict[str, list[str]] = {}
        for objective, optimizers in pairings.items():
            by_optimizers.setdefault(", ".join(optimizers), []).append(objective)
        for optimizers_text, objectives in by_optimizers.items():
            say_wrapped(", ".join(objectives), "  objective: ")
            say_wrapped(optimizers_text or "a method of its own", "  optimizer: ")
