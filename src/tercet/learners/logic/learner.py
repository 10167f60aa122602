"""The logic-program learner."""

import inspect
import math
import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from tercet.core.arrays import Mask
from tercet.core.deadline import deadline, seconds_left
from tercet.core.errors import DataError, ParameterError, listing, suggestion
from tercet.core.parameters import check_number
from tercet.core.pool import single_threaded_blas
from tercet.learners.logic.induction import Settings, induce
from tercet.learners.logic.judge import is_recursive
from tercet.learners.logic.language import Language
from tercet.learners.logic.sources import Example, read_examples, read_facts
from tercet.optimizers.discrete import BeamSearch, GreedySearch
from tercet.representations.clauses import MOST_ARGUMENTS, Literal, Relation, literal_text
from tercet.representations.database import Database, Facts
from tercet.representations.logic import LogicProgram
from tercet.tables.prolog import atom

_DEFAULT_OPTIMIZER = BeamSearch(width=32, time_limit=60.0)
# While learning, a program may derive this many facts, and one proof may take this many steps.
_MOST_CLAIMS, _MOST_PROOF_STEPS = 2**19, 2_000_000

Rows = list[tuple[str, ...]]


class LogicProgramLearner:
    """Induces Horn clauses, recursive ones too, from background facts and examples.

    It seeks the program that takes the fewest bits to write down along with its errors, and that
    claims the least beyond the positives. Facts and examples may each be a Prolog file, Prolog
    text, a table file, a dict from relation names to tables or rows, or a list of those.

    >>> facts = {"edge": [(1, 2), (2, 3), (3, 4), (4, 5), (6, 7), (7, 8)]}
    >>> paths = {"path": [(1, 2), (1, 3), (1, 5), (2, 5), (3, 4), (6, 8)]}
    >>> learner = LogicProgramLearner().fit(facts, paths)
    >>> print(learner.to_text())
    :- table path/2.
    path(A, B) :- edge(A, B).
    path(A, B) :- edge(A, C), path(C, B).
    >>> learner.predict([(2, 4), (4, 2)]).tolist()
    [True, False]

    Parameters
    ----------
    closed_world : Take the positives as complete, so that everything else is a negative.
    max_body, max_clauses : The most literals in a clause's body, and clauses for the target.
    recursion : Allow clauses that call the target.
    negation : Allow negated background relations. Inequality is always allowed.
    optimizer : By default `BeamSearch(width=32, time_limit=60)`. A wider beam also tries more
        recursive programs. The time limit is for the whole fit.

    Attributes
    ----------
    program_ : The target and its clauses.
    background_ : The facts of the relations that the program reads.
    n_missed_, n_wrongly_covered_ : The given positives it misses, and negatives it covers.
    stop_reason_ : "converged" or "deadline".
    """

    program_: LogicProgram

    def __init__(
        self,
        *,
        closed_world: bool = False,
        max_body: int = 6,
        max_clauses: int = 10,
        recursion: bool = True,
        negation: bool = False,
        optimizer: GreedySearch | BeamSearch | None = None,
    ) -> None:
        self.closed_world = closed_world
        self.max_body = max_body
        self.max_clauses = max_clauses
        self.recursion = recursion
        self.negation = negation
        self.optimizer = optimizer

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def __repr__(self) -> str:
        defaults = type(self)().get_params()
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if v != defaults[k])
        return f"{type(self).__name__}({', '.join(changed)})"

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"description length": ["BeamSearch", "GreedySearch"]}

    def fit(
        self,
        background: Any,
        positives: Any = None,
        negatives: Any = None,
        *,
        target: str | None = None,
    ) -> Self:
        """Learn a definition of the examples' relation.

        An example wrapped in pos() or neg() has that label wherever it is given. `target` names
        the relation of bare rows. With no `positives`, its facts in the background are taken.
        """
        settings, facts = self._settings(), read_facts(background)
        name = None if target is None else atom(target)
        given = _facts_named(facts, name) if positives is None else positives
        relation, yes, no = _labelled(given, negatives, name)
        if not yes:
            raise DataError(f"There is no positive example of {relation} to learn from.")
        if relation in facts.tables and positives is not None:
            raise DataError(
                f"The background has facts of {relation}, which is to be learned. Take them out, "
                f"or give target={relation.name!r} and no positives, to learn from those facts."
            )
        tables = {own: rows for own, rows in facts.tables.items() if own != relation and own.arity}
        if not tables:
            raise DataError("The background has no facts to learn from.")
        facts = Facts(facts.constants, tables)
        with deadline(settings.optimizer.time_limit or math.inf), single_threaded_blas():
            self.program_, was_cut_short = self._induced(facts, relation, yes, no, settings)
        self.stop_reason_ = "deadline" if was_cut_short else "converged"
        if was_cut_short and self.optimizer is None and seconds_left() == math.inf:
            warnings.warn(
                "LogicProgramLearner ran out of time, and kept the best program that it had found. "
                "Give optimizer=BeamSearch(32, time_limit=600), or fewer relations.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.background_ = Facts.of({own: facts.rows(own) for own in self.program_.inputs})
        holds = self.program_.holds(self.background_, yes + no)
        self.n_missed_ = int(np.sum(~holds[: len(yes)]))
        self.n_wrongly_covered_ = int(np.sum(holds[len(yes) :]))
        return self

    def predict(self, examples: Any, background: Any = None) -> Mask:
        """Say whether each example follows: from the training facts, or from `background` alone."""
        program = self._fitted()
        rows = [_arguments(example, program.target) for example in read_examples(examples)]
        return program.holds(self._facts(background), rows)

    def score(self, positives: Any, negatives: Any = None, background: Any = None) -> float:
        """Return the share of the distinct examples that the program gets right."""
        program = self._fitted()
        _, yes, no = _labelled(positives, negatives, program.target.name, program.target.arity)
        holds = program.holds(self._facts(background), yes + no)
        return float(np.mean(holds == (np.arange(len(holds)) < len(yes))))

    def to_text(self, with_facts: bool = False) -> str:
        """Write the program for SWI-Prolog, and if asked the training facts that it reads."""
        lines = [self._fitted().to_text()]
        for relation in self.background_.tables if with_facts else ():
            rows = self.background_.rows(relation)
            lines += [f"{literal_text(Literal(relation.name, row))}." for row in rows]
        return "\n".join(lines)

    def _induced(
        self, facts: Facts, target: Relation, yes: Rows, no: Rows, settings: Settings
    ) -> tuple[LogicProgram, bool]:
        names = sorted({name for row in yes + no for name in row})
        if set(names).isdisjoint(facts.constants):
            raise DataError(
                f"No constant of the examples, such as {yes[0][0]}, occurs in the background, "
                f"which has {', '.join(facts.constants[:3])}. Spell them alike."
            )
        n_facts, n_constants = (
            sum(map(len, facts.tables.values())),
            len(facts.constants) + len(names),
        )
        room = 3 * n_facts + min(_MOST_CLAIMS, n_constants**target.arity)
        database = Database(facts, [target], names, room)
        database.limit_proofs(_MOST_PROOF_STEPS)
        positives, negatives = (database.numbered(rows, target.arity) for rows in (yes, no))
        examples = np.vstack([positives, negatives])
        language = Language(database, list(facts.tables), target, examples, self.negation)
        clauses, was_cut_short = induce(language, positives, negatives, settings)
        clauses = tuple(sorted(clauses, key=lambda clause: is_recursive((clause,))))
        return LogicProgram(target, clauses + language.helpers(clauses)), was_cut_short

    def _settings(self) -> Settings:
        check_number("max_body", self.max_body, "[1, 20]", whole=True)
        check_number("max_clauses", self.max_clauses, "[1, 1000]", whole=True)
        for name in ("closed_world", "recursion", "negation"):
            if not isinstance(flag := getattr(self, name), bool | np.bool_):
                raise ParameterError(f"{name} must be True or False, got {flag!r}.")
        optimizer = _DEFAULT_OPTIMIZER if self.optimizer is None else self.optimizer
        if not isinstance(optimizer, GreedySearch | BeamSearch):
            raise ParameterError(
                f"LogicProgramLearner cannot use {optimizer!r}. Use BeamSearch() or GreedySearch()."
            )
        flags = bool(self.recursion), bool(self.closed_world)
        return Settings(optimizer, self.max_body, self.max_clauses, *flags)

    def _fitted(self) -> LogicProgram:
        if "program_" not in vars(self):
            raise NotFittedError("This LogicProgramLearner is not fitted yet. Call fit first.")
        return self.program_

    def _facts(self, background: Any) -> Facts:
        if background is None:
            return self.background_
        facts = read_facts(background)
        if absent := sorted(map(str, self.program_.inputs - set(facts.tables))):
            message = f"The background has no facts of {listing(absent)}, which the program reads."
            warnings.warn(message, UserWarning, stacklevel=3)
        return facts


def _facts_named(facts: Facts, name: str | None) -> list[Example]:
    if name is None:
        raise ParameterError("Give positive examples, or name a background relation as target.")
    own = [relation for relation in facts.tables if relation.name == name]
    if not own:
        names = (relation.name for relation in facts.tables)
        raise DataError(f"The background has no relation {name}. {suggestion(name, names)}")
    return [Example(name, row) for relation in own for row in facts.rows(relation)]


def _labelled(
    positives: Any, negatives: Any, name: str | None, arity: int | None = None
) -> tuple[Relation, Rows, Rows]:
    """Return the examples' relation, and the distinct rows of each label, sorted."""
    examples = [
        example._replace(label=label) if example.label is None else example
        for source, label in ((positives, True), (negatives, False))
        if source is not None
        for example in read_examples(source)
    ]
    if not examples:
        raise DataError("There are no examples.")
    name = name or next((example.name for example in examples if example.name), "target")
    relation = Relation(name, arity or len(examples[0].arguments))
    if not 1 <= relation.arity <= MOST_ARGUMENTS:
        raise DataError(f"The target needs 1 to {MOST_ARGUMENTS} arguments, unlike {relation}.")
    rows: tuple[set[tuple[str, ...]], ...] = set(), set()
    for example in examples:
        rows[not example.label].add(_arguments(example, relation))
    return relation, sorted(rows[0]), sorted(rows[1])


def _arguments(example: Example, target: Relation) -> tuple[str, ...]:
    if Relation(example.name or target.name, len(example.arguments)) != target:
        written = literal_text(Literal(example.name or "", example.arguments))
        raise DataError(f"Every example must be of {target}, but one is {written}.")
    return example.arguments
