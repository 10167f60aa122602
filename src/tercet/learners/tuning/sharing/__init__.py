"""Many settings of one learner for little more than the cost of one. `base` has the protocol."""
