"""A model that a person can read, as text."""

import numpy as np

from tercet.model.blend import Member
from tercet.model.model import Head
from tercet.model.results import figure
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.rules import RuleList
from tercet.representations.trees import TreeEnsemble
from tercet.tables.design_names import design_names
from tercet.tables.encoding import Step
from tercet.tables.rule_text import rule_text
from tercet.tables.schema import Schema
from tercet.tables.tree_text import printable, tree_text


def description(head: Head, schema: Schema) -> str | None:
    """Return a lone tree, rule set or linear model in words, and None for any other model."""
    members, labels = head.blend.members, head.task.labels
    if len(members) != 1 or members[0].weight != 1 or head.blend.bias.any():
        return None
    part, encoding = members[0].representation, members[0].encoding
    if isinstance(part, TreeEnsemble) and part.n_trees == 1:
        return tree_text(part, schema, encoding, labels or None)
    if isinstance(part, RuleList):
        return rule_text(part, schema, encoding, labels)
    if isinstance(part, Hyperplane):
        scores = [f"score of {printable(label)}" for label in labels]
        if head.task.kind == "binary":
            scores = [f"log odds of {printable(labels[1])}"]
        number = ("log of " if head.blend.link == "log" else "") + printable(head.task.target)
        return _equations(members[0], part, scores or [number], schema)
    return None


def _equations(member: Member, plane: Hyperplane, scores: list[str], schema: Schema) -> str:
    """Write each score in the columns' own units, largest term first."""
    encoding, names = member.encoding, list(map(printable, design_names(member.encoding, schema)))
    centers, factors = np.zeros(len(names)), np.ones(len(names))
    for at, step in enumerate(encoding.outputs - encoding.n_inputs):
        if step >= 0 and encoding.steps[step, 0] == Step.STANDARDIZE:
            centers[at], factors[at] = encoding.parameters[: encoding.steps[step, 2]][-2:]
            names[at] = (
                f"({names[at]} {'+' if centers[at] < 0 else '-'} {figure(abs(centers[at]))})"
            )
        else:
            names[at] = f"[{names[at]}]"
    lines = []
    for score, slopes, start in zip(
        scores, plane.coefficients, plane.origin_intercepts, strict=True
    ):
        lines.append(f"{score} = {figure(member.offset + member.scale * start)}")
        for at in np.argsort(-np.abs(slopes), kind="stable")[: np.count_nonzero(slopes)]:
            slope = member.scale * slopes[at] * factors[at]
            lines.append(f"  {'+' if slope > 0 else '-'} {figure(abs(slope))} * {names[at]}")
    note = "[...] is 1 if true. A gap adds nothing, and a number counts up to 8 deviations out."
    return "\n".join([*lines, note])
