"""Facts and examples from Prolog files, Prolog text, tables and Python rows."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tercet.core.errors import DataError, listing, suggestion
from tercet.representations.clauses import MOST_ARGUMENTS, Argument, Clause, Literal, Relation
from tercet.representations.database import Facts
from tercet.representations.logic import check_clause, constants_of, saturated
from tercet.tables.file_text import text_of
from tercet.tables.frames import is_frame
from tercet.tables.prolog import (
    Compound,
    Term,
    Variable,
    atom,
    constant_for,
    ground_text,
    read_terms,
)
from tercet.tables.reading import read_table

_TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".jsonl", ".ndjson"}
_QUOTED_INTEGER = re.compile("'(0|-?[1-9][0-9]*)'")
_LABELS = {"pos": True, "neg": False}
# Prolog's own comparisons of constants: whether each is negated.
_COMPARISONS = {"'='": False, "'=='": False, r"'\\='": True, r"'\\=='": True, "dif": True}


class Example(NamedTuple):
    """`name` is None for a bare row, and `label` unless it was wrapped in pos() or neg()."""

    name: str | None
    arguments: tuple[str, ...]
    label: bool | None = None


def read_facts(source: Any) -> Facts:
    """Read background knowledge. What its rules imply becomes facts too."""
    rows: dict[Relation, list[tuple[str, ...]]] = defaultdict(list)
    rules, gaps = [], itertools.count(1)
    for name, part in _parts(source):
        if isinstance(part, _Prolog):
            for line, term in read_terms(*part):
                where = f"{part.source}, line {line}"
                if isinstance(term, Compound) and term.name == "':-'":
                    rules.append(_rule(term, where))
                else:
                    name, arguments, _ = _fact(term, where)
                    rows[Relation(name or "", len(arguments))].append(arguments)
            continue
        if name is None:
            raise DataError("A table of facts needs its relation's name: give {'name': table}.")
        for row in part:
            # A gap is a constant of its own, so that two gaps are never taken for the same thing.
            if None not in row or len(row) > 2:
                filled = tuple(cell or f"missing({next(gaps)})" for cell in row)
                rows[Relation(name, len(row))].append(filled)
    if wide := [str(relation) for relation in rows if relation.arity > MOST_ARGUMENTS]:
        raise DataError(
            f"A relation has at most {MOST_ARGUMENTS} arguments, unlike {listing(wide)}."
        )
    return _with_consequences(Facts.of(rows), rules)


def read_examples(source: Any) -> list[Example]:
    """Read examples, in their order and with their repeats."""
    if isinstance(source, list) and source and isinstance(source[0], Example):
        return source
    examples = []
    for name, part in _parts(source):
        if isinstance(part, _Prolog):
            for line, term in read_terms(*part):
                label = _LABELS.get(term.name) if isinstance(term, Compound) else None
                inner = term.arguments if isinstance(term, Compound) else ()
                if label is None or len(inner) != 1 or not isinstance(inner[0], Compound):
                    examples.append(_fact(term, f"{part.source}, line {line}"))
                else:
                    examples.append(_fact(inner[0], f"{part.source}, line {line}", label))
            continue
        for index, row in enumerate(part, 1):
            if None in row:
                raise DataError(f"Row {index} of the examples has a missing value.")
            examples.append(Example(None if _is_path(source) else name, row))
    return examples


class _Prolog(NamedTuple):
    text: str
    source: str


def _is_path(source: Any) -> bool:
    """Tell a file's name from Prolog text, which has a new line or a relation's bracket."""
    if isinstance(source, str):
        is_text = not source or "\n" in source or re.search(r"[\w']\(", source)
        return not is_text or os.path.isfile(source)  # noqa: PTH113 (Path raises on a long text)
    return isinstance(source, os.PathLike)


def _parts(source: Any, name: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Yield Prolog texts, and lists of rows with their relation's name where it is known."""
    if isinstance(source, Mapping):
        for key, table in source.items():
            if not is_frame(table) and not _is_path(table):
                yield atom(str(key)), _rows(table)
            else:
                yield from _parts(table, atom(str(key)))
    elif _is_path(source):
        path = Path(source)
        if _TABLE_SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes):
            yield None, _Prolog(text_of(path), str(path))
        else:
            yield name or atom(path.name.partition(".")[0]), _file_rows(path)
    elif isinstance(source, str):
        is_one_goal = source.rstrip().endswith(")") and not re.search(r"[%\n]", source)
        yield None, _Prolog(source + "." * is_one_goal, "The text")
    elif isinstance(source, list | tuple) and any(map(_is_source, source[:1])):
        for part in source:
            yield from _parts(part)
    else:
        yield name, _rows(source)


def _is_source(item: Any) -> bool:
    if isinstance(item, str):
        return not _is_path(item) or Path(item).suffix.lower() in {".pl", *_TABLE_SUFFIXES}
    return isinstance(item, os.PathLike | Mapping)


def _rows(table: Any) -> list[tuple[str | None, ...]]:
    if is_frame(table):
        table = table.to_numpy(object, na_value=None) if hasattr(table, "iloc") else table.rows()
    if isinstance(table, str) or not np.iterable(table):
        raise DataError(f"Expected a file, Prolog text, a table or a list of rows, got {table!r}.")
    rows = (row if isinstance(row, list | tuple | np.ndarray) else (row,) for row in table)
    return [tuple(map(constant_for, row)) for row in rows]


def _file_rows(path: Path) -> list[tuple[str | None, ...]]:
    table = read_table(path)
    # A first row of names looks like a header, unless one of the names comes again.
    if not {cell for row in table.rows() for cell in row}.isdisjoint(table.columns):
        table = read_table(path, header=False)
    # 7 must be one constant in every file, though a column that also holds words is read as text.
    return [
        tuple(cell.strip("'") if cell and _QUOTED_INTEGER.fullmatch(cell) else cell for cell in row)
        for row in _rows(table)
    ]


def _fact(term: Term, where: str, label: bool | None = None) -> Example:
    if isinstance(term, str) and re.match("[a-z']", term):
        return Example(term, (), label)
    if not isinstance(term, Compound) or term.name in ("[]", "[|]", "','", "':-'", "'-->'"):
        raise DataError(
            f"{where}: expected a fact, such as parent(ann, bob), and then a full stop."
        )
    arguments = tuple(text for part in term.arguments if (text := ground_text(part)) is not None)
    if len(arguments) < len(term.arguments):
        raise DataError(
            f"{where}: a fact cannot hold a variable. If it is a name that starts with a capital "
            "or an underscore, put it in single quotes."
        )
    return Example(term.name, arguments, label)


def _rule(term: Compound, where: str) -> Clause:
    numbers: dict[object, int] = {}

    def refuse(problem: object) -> NoReturn:
        raise DataError(f"{where}: this rule cannot be used, since {problem}.") from None

    def argument(part: Term) -> Argument:
        if isinstance(part, Variable):
            return numbers.setdefault(object() if part.name == "_" else part, len(numbers))
        return ground_text(part) or refuse("it has a variable inside a list or another term")

    def literals(part: Term) -> Iterator[Literal]:
        if not isinstance(part, Compound):
            refuse("it has a goal with no arguments")
        if part.name == "','":
            yield from itertools.chain(*map(literals, part.arguments))
        elif part.name in _COMPARISONS and len(part.arguments) == 2:
            yield Literal("=", tuple(map(argument, part.arguments)), _COMPARISONS[part.name])
        elif not re.search(r"\w", part.name) or part.name in ("is", "not"):
            refuse(r"a rule may only join relations with ',' and compare with = and \=")
        else:
            yield Literal(part.name, tuple(map(argument, part.arguments)))

    clause = tuple(itertools.chain(*map(literals, term.arguments)))
    try:
        check_clause(clause, is_called=True)
    except ValueError as error:
        refuse(error)
    return clause


def _with_consequences(facts: Facts, rules: list[Clause]) -> Facts:
    if not rules:
        return facts
    known = sorted({*facts.tables, *(rule[0].relation for rule in rules)})
    for head, literal in ((rule[0], literal) for rule in rules for literal in rule[1:]):
        if literal.name != "=" and literal.relation not in known:
            raise DataError(
                f"A rule for {head.relation} calls {literal.relation}, which has no facts or "
                f"rules. {suggestion(str(literal.relation), map(str, known))}"
            )
    database = saturated(facts, rules, known, constants_of(rules))
    names = database.constants
    rows = {relation: database.rows(relation).tolist() for relation in known}
    return Facts.of({r: [[names[at] for at in row] for row in table] for r, table in rows.items()})
