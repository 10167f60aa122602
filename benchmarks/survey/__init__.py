"""Every exported learner beside its peers, on shapes that a seed draws. See docs/speed.md."""
