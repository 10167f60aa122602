"""The design matrices of one set of training rows, each fitted once for all the candidates."""

import threading
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tercet.tables.construction import Construction, construct
from tercet.tables.encoding import Encoding
from tercet.tables.features import MOST_NATIVE_LEVELS, encode_for_trees, encode_standardized
from tercet.tables.schema import Column, Schema, Values
from tercet.workflow.examples import Examples

# "raw" and "plain" use only the table's own columns, so that a person can read the model.
# "arithmetic" is "trees" with columns made from two others. "scaled" compresses long tails.
View = Literal["raw", "plain", "trees", "arithmetic", "linear", "scaled"]

_MOST_KEPT_CELLS = 2**22
_CODES = tuple(map(str, range(MOST_NATIVE_LEVELS + 1)))


@dataclass(frozen=True, eq=False)
class Design:
    encoding: Encoding
    values: Values

    def of(self, rows: Values) -> Values:
        return Values(self.values.schema, self.encoding(rows.matrix, rows.documents))


class Designs:
    """All is learned from `examples` alone. A large design is made anew for each use."""

    def __init__(self, examples: Examples, seed: int, keeps_all: bool = False) -> None:
        self.examples = examples = _with_every_class(examples)
        self._target = replace(examples.target, turns=examples.splitter.learning_turns(seed))
        self._seed, self._keeps_all = seed, keeps_all
        self._kept: dict[Any, Design] = {}
        self._lock = threading.RLock()

    def get(self, view: View | None, operands: tuple[str, ...] = ()) -> Design:
        """Return a view's design. `operands` names the columns that "arithmetic" combines."""
        if kept := self._kept.get((view, operands)):
            return kept
        with self._lock:  # another thread may be making the same one
            design = self._kept.get((view, operands)) or self._fit(view, operands)
            most_cells = _MOST_KEPT_CELLS * (4 if view in (None, "trees") else 1)
            if self._keeps_all or design.values.matrix.size <= most_cells:
                self._kept[view, operands] = design
            return design

    def _fit(self, view: View | None, operands: tuple[str, ...]) -> Design:
        values, target, seed = self.examples.values, self._target, self._seed
        if view is None:
            return Design(*construct(values, target, self.examples.splitter, seed))
        if view == "raw":
            return Design(*Construction(values, target, seed).result())
        base = self.get("raw" if view == "plain" else None)
        if view == "arithmetic":
            construction, names = Construction(base.values, target, seed), base.values.schema.names
            positions = [names.index(name) for name in operands]
            construction.add_group_statistics(positions)
            construction.add_arithmetic(positions)
            encoding, widened = construction.result()
            base = Design(base.encoding.then(encoding), widened)
        if view in ("trees", "arithmetic"):
            encoded = encode_for_trees(base.values, target, seed)
        else:
            encoded = encode_standardized(base.values, target, seed, view == "scaled")
        columns = [
            Column(f"x{at}", "category", _CODES) if is_categorical else Column(f"x{at}", "number")
            for at, is_categorical in enumerate(encoded.is_categorical)
        ]
        design = Values(Schema(tuple(columns)), encoded.design)
        return Design(base.encoding.then(encoded.encoding), design)


def _with_every_class(examples: Examples) -> Examples:
    """Give an absent class one row of almost no weight, so that every fit scores all classes."""
    target = examples.target
    absent = np.setdiff1d(np.arange(target.n_classes), target.y) if target.n_classes else ()
    if not len(absent):
        return examples
    padded = examples[np.append(np.arange(len(examples)), np.zeros(len(absent), np.int64))]
    weights = np.ones(len(examples)) if target.weights is None else target.weights
    y, weights = np.append(target.y, absent), np.append(weights, np.full(len(absent), 0.01))
    return replace(padded, target=replace(target, y=y, weights=weights))
