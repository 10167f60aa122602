"""Each column's part in each row's score."""

from dataclasses import replace

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.model.blend import Blend, Member
from tercet.representations.contributions import contributions, sampled_contributions
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.trees import TreeEnsemble
from tercet.tables.schema import Values

_MOST_BATCH_CELLS = 2**22


def explain(
    blend: Blend, values: Values, typical: Matrix, outputs: Indices
) -> tuple[Matrix, Vector]:
    """Return each row's contributions by column and its base, which add up to one of its scores.

    Trees and hyperplanes give exact Shapley values. Those of the other members are sampled.
    """
    widest = max([values.matrix.shape[1], *(len(m.encoding.outputs) for m in blend.members)])
    size = max(1, _MOST_BATCH_CELLS // (widest * len(blend.bias)))
    parts, base = np.empty(values.matrix.shape), np.empty(len(values))
    for start in range(0, len(values), size):
        rows = slice(start, start + size)
        every_part, every_base = _for_every_output(blend, values[rows], typical)
        parts[rows] = every_part[np.arange(len(every_part)), :, outputs[rows]]
        base[rows] = every_base[outputs[rows]]
    return parts, base


def _for_every_output(blend: Blend, values: Values, typical: Matrix) -> tuple[Array, Vector]:
    parts, base = np.zeros((*values.matrix.shape, len(blend.bias))), blend.bias.copy()
    others = []
    for member in blend.members:
        if isinstance(member.representation, TreeEnsemble | Hyperplane):
            own_parts, own_base = _exact(member, blend.link, values, typical)
            parts, base = parts + member.weight * own_parts, base + member.weight * own_base
        else:
            others.append(member)
    if others:
        rest = Blend(blend.link, np.zeros_like(base), tuple(others))
        own_parts, own_base = sampled_contributions(
            lambda rows: rest.scores(replace(values, matrix=rows)), values.matrix, typical, 0
        )
        parts, base = parts + own_parts, base + own_base
    return parts, base


def _exact(member: Member, link: str, values: Values, typical: Matrix) -> tuple[Array, Vector]:
    design = member.encoding(values.matrix, values.documents)
    parts, base = contributions(member.representation, design, member.encoding(typical))
    # Where the blend takes a log or an exponential of the score, all parts stretch alike.
    change, scaled_base = parts.sum(axis=1), member.on_scale(link, base[None])
    step = np.where(np.abs(change) < 1e-9, 1e-9, change)
    stretch = (member.on_scale(link, base + step) - scaled_base) / step[:, member.outputs]
    by_column = member.encoding.by_input(parts[:, :, member.outputs].swapaxes(0, 1)).swapaxes(0, 1)
    return by_column * stretch[:, None], scaled_base[0]
