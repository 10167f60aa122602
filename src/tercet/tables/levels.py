"""A schema that grows as a stream brings new categories."""

from dataclasses import replace
from typing import Any

import numpy as np

from tercet.tables.frames import column_names, distinct_cells
from tercet.tables.schema import UNSEEN, Schema, Values, level_name


def without_levels(schema: Schema) -> Schema:
    if schema.is_numeric:
        return schema
    return Schema(tuple(replace(column, levels=()) for column in schema.columns))


def with_new_levels(values: Values, frame: Any, most: int, by_name: bool = True) -> Values:
    """Code the frame's new categories in order of appearance, up to `most` for each column.

    `values` are the frame's, and their matrix may be changed.
    """
    if values.schema.is_numeric:
        return values
    columns, matrix, names = list(values.schema.columns), values.matrix, column_names(frame)
    for at, column in enumerate(columns):
        if column.kind != "category" or len(column.levels) >= most:
            continue
        if len(rows := np.flatnonzero(matrix[:, at] == UNSEEN)):
            position = names.index(column.name) if by_name else at
            cells = frame.iloc[rows, position] if hasattr(frame, "iloc") else frame[rows, position]
            distinct, codes = distinct_cells(cells)
            in_order = np.argsort(np.unique(codes, return_index=True)[1]).tolist()
            new = dict.fromkeys(str(level_name(distinct[code])) for code in in_order)
            columns[at] = column = replace(column, levels=(*column.levels, *new)[:most])
            matrix[rows, at] = np.array(list(map(column.number_for, distinct)))[codes]
    if all(old is new for old, new in zip(values.schema.columns, columns, strict=True)):
        return values
    return Values(Schema(tuple(columns)), matrix, values.documents)
