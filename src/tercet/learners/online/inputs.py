"""A table's values as online learners take them, with nothing fitted to rows still to come."""

import numpy as np

from tercet.core.arrays import Mask
from tercet.tables.encoding import DatePart, Encoding, EncodingBuilder, Step
from tercet.tables.schema import Schema


def dense_encoding(schema: Schema) -> tuple[Encoding | None, Mask]:
    """Split up dates and pass over text. Return None if there is none of either, and the codes."""
    if schema.is_numeric:
        return None, np.zeros(len(schema.columns), np.bool_)
    builder, kinds = EncodingBuilder(len(schema.columns)), [c.kind for c in schema.columns]
    for at, kind in enumerate(kinds):
        builder.outputs += [at] * (kind != "text")
        if kind == "date":
            builder.outputs += [builder.add(Step.CALENDAR, at, [part]) for part in DatePart]
    is_coded = [at < len(kinds) and kinds[at] == "category" for at in builder.outputs]
    is_needed = "date" in kinds or "text" in kinds
    return builder.build() if is_needed else None, np.array(is_coded, np.bool_)
