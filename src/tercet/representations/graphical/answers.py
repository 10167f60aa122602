"""What questions to a graphical model return. Each reads as a dict, and says how it was found."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tercet.core.arrays import Array, Matrix
from tercet.core.errors import DataError
from tercet.representations.graphical.factors import States
from tercet.representations.graphical.variables import Variable

EXACT = "junction tree"


class _Named(Protocol):
    @property
    def names(self) -> Sequence[Any]: ...

    def position(self, name: object) -> int: ...

    def variable(self, position: int) -> Variable: ...


class UnknownKeyError(DataError, KeyError):
    __str__ = DataError.__str__  # KeyError's would put quotes round the message


@dataclass(frozen=True, eq=False, repr=False)
class _Answer(Mapping[Any, Any]):
    """`note` says, of an approximate answer, why it is so and how far to trust it."""

    method: str
    note: str

    @property
    def is_exact(self) -> bool:
        return self.method == EXACT

    def __getitem__(self, key: object) -> Any:
        try:
            return self._value(key)
        except DataError as error:
            raise UnknownKeyError(str(error)) from None

    def _value(self, key: object) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        shown = [
            f"{key!r}: {value:.4g}" if isinstance(value, float) else f"{key!r}: {value!r}"
            for key, value in itertools.islice(self.items(), 16)
        ]
        more = ", ..." * (len(self) > len(shown))
        return f"{type(self).__name__}({{{', '.join(shown)}{more}}}, method={self.method!r})"


@dataclass(frozen=True, eq=False, repr=False)
class Distribution(_Answer):
    """Each state's probability, or for several variables each tuple's.

    `probabilities` has an axis for each variable.
    """

    variables: tuple[Variable, ...]
    probabilities: Array

    def _value(self, key: object) -> float:
        states = key if isinstance(key, tuple) else (key,)
        if len(states) != len(self.variables):
            raise DataError(f"Give a state for each of the {len(self.variables)} variables.")
        return float(self.probabilities[tuple(map(Variable.position, self.variables, states))])

    def __iter__(self) -> Iterator[Any]:
        states = [variable.states for variable in self.variables]
        return iter(states[0]) if len(states) == 1 else itertools.product(*states)

    def __len__(self) -> int:
        return self.probabilities.size


@dataclass(frozen=True, eq=False, repr=False)
class _ByVariable(_Answer):
    _model: _Named

    def __iter__(self) -> Iterator[Any]:
        return iter(self._model.names)

    def __len__(self) -> int:
        return len(self._model.names)


@dataclass(frozen=True, eq=False, repr=False)
class Marginals(_ByVariable):
    """Each variable's `Distribution`. `probabilities` is (variables, states), filled up with 0."""

    probabilities: Matrix

    def _value(self, key: object) -> Distribution:
        at = self._model.position(key)
        variable = self._model.variable(at)
        own = self.probabilities[at, : len(variable.states)]
        return Distribution(self.method, self.note, (variable,), own)


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(_ByVariable):
    """A state for each variable. `codes` has their positions, and `log_score` the tables' sum.

    In a Bayesian network, that is the log probability of these states together.
    """

    codes: States
    log_score: float

    def _value(self, key: object) -> Any:
        at = self._model.position(key)
        return self._model.variable(at).states[int(self.codes[at])]
