"""A model's answers as named arrays, which the server and an exported file both give."""

from typing import NamedTuple

from tercet.core.arrays import Array
from tercet.model.model import Head, Model
from tercet.tables.schema import Values


class Output(NamedTuple):
    name: str  # `part`, and the target's name too if there are several
    part: str
    head: Head


def parts_of(head: Head) -> tuple[str, ...]:
    if head.task.kind != "regression":
        return "prediction", "probabilities"
    return ("prediction",) if head.bands is None else ("prediction", "lower", "upper")


def outputs_of(model: Model) -> list[Output]:
    return [
        Output(f"{part}_{head.task.target}" if len(model.heads) > 1 else part, part, head)
        for head in model.heads
        for part in parts_of(head)
    ]


def head_arrays(head: Head, values: Values) -> list[Array]:
    """Return an array for each of `parts_of(head)`."""
    expected = head.blend.expected(values)
    if head.task.kind != "regression":
        return [head.answers(expected), expected]
    ends = () if head.bands is None else head.bands(expected[:, 0]).T
    return [head.answers(expected), *ends]
