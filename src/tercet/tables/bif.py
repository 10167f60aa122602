"""The Bayesian Interchange Format, as JavaBayes, bnlearn, pgmpy, pyAgrum and people write it."""

import itertools
import math
import os
import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np

from tercet.core.arrays import Array
from tercet.core.errors import DataError, counted, listing
from tercet.core.model_file import write_whole
from tercet.representations.graphical.model import GraphicalModel, checked_chances, network_of
from tercet.representations.graphical.variables import Names, Variable, no_variable
from tercet.tables.file_text import text_of

# An escaped mark opens nothing, or a line of them would be scanned again from each.
_QUOTED = r'(?<!\\)"(?:[^"\\\n]|\\.)*+"'
_COMMENT = re.compile(rf"({_QUOTED})|(?<!:)//.*|/\*(?s:.*?)(?:\*/|\Z)")
# Text up to the next brace or semicolon. A property's text may hold braces.
_PIECE = re.compile(rf"\s*+((?:{_QUOTED}|[^{{}};])*+)([{{}};]?)")
_PROPERTY = re.compile(rf"\s*+property\b(?:{_QUOTED}|[^;])*+;", re.IGNORECASE)
_HEAD = re.compile(r"(network|variable|probability)\b\s*(.*)", re.IGNORECASE | re.DOTALL)
_TYPE = re.compile(r"type\s+discrete\s*\[\s*(\d{1,9})\s*\]", re.IGNORECASE)
_ENTRY = re.compile(r"(table|default)\b(.*)|\((.*)\)(.*)", re.IGNORECASE | re.DOTALL)
_FAMILY = re.compile(rf"\(((?:{_QUOTED}|[^|])*+)(?:\|(.*))?", re.DOTALL)
_BETWEEN_COMMAS = re.compile(rf"(?:{_QUOTED}|[^,])++")
_WORD = re.compile(rf"{_QUOTED}|[^\s,]+")
_BARE = re.compile(r'(?:(?!//|/\*)[^\s,;|"{}()])+')
_MOST_CELLS = 10**8


class _Piece(NamedTuple):
    text: str
    end: str
    position: int


def read_bif(path: str | os.PathLike[str], encoding: str | None = None) -> GraphicalModel:
    return _Reader(text_of(path, encoding), os.fspath(path)).network()


def write_bif(network: GraphicalModel, path: str | os.PathLike[str]) -> None:
    """Write every probability to 15 digits. A name is quoted only if it has to be."""
    names = [_written(name) for name in network.names]
    states = [list(map(_written, variable.states)) for variable in network.variables]
    lines = ["network unknown {", "}"]
    for name, own in zip(names, states, strict=True):
        kind = f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};"
        lines += [f"variable {name} {{", kind, "}"]
    for child, parents in enumerate(network.parents):
        given = " | " * bool(parents) + ", ".join(names[parent] for parent in parents)
        lines.append(f"probability ( {names[child]}{given} ) {{")
        rows = np.exp(network.graph.table(child)).reshape(-1, len(states[child])).tolist()
        for row, chosen in zip(
            rows, itertools.product(*map(states.__getitem__, parents)), strict=True
        ):
            label = f"({', '.join(chosen)})" if parents else "table"
            lines.append(f"  {label} {', '.join(repr(float(f'{p:.15g}')) for p in row)};")
        lines.append("}")
    write_whole(path, "\n".join([*lines, ""]).encode(), DataError)


def _written(name: object) -> str:
    if _BARE.fullmatch(text := str(name)):
        return text
    escaped = re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n").replace("\r", r"\r")
    return f'"{escaped}"'


def _name(text: str) -> str:
    if not re.fullmatch(_QUOTED, text := text.strip()):
        return " ".join(text.split())
    escapes = {"n": "\n", "r": "\r", '"': '"', "\\": "\\"}
    return re.sub(r"\\(.)", lambda found: escapes.get(found[1], found[0]), text[1:-1])


def _names(text: str, count: int = 0) -> list[str]:
    """Split at commas if that gives the right count, and otherwise at spaces too."""
    by_commas = [part for part in _BETWEEN_COMMAS.findall(text) if part.strip()]
    if len(by_commas) == count:
        return list(map(_name, by_commas))
    return list(map(_name, _WORD.findall(text)))


class _Reader:
    def __init__(self, text: str, source: str) -> None:
        self._text = _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
        self._source, self._at, self._n_cells = source, 0, 0
        self._variables: dict[str, tuple[Variable, _Piece]] = {}

    def network(self) -> GraphicalModel:
        if self._text.lstrip().startswith("<"):
            raise DataError(f"{self._source} is XML, not BIF. Save the network in the BIF format.")
        blocks = list(self._blocks())
        if not self._variables:
            raise DataError(f"{self._source} declares no variable, so it is not a BIF network.")
        variables = [variable for variable, _ in self._variables.values()]
        names, families = Names(list(self._variables)), dict[int, tuple[list[int], Array]]()
        for head, entries in blocks:
            child, *parents = self._family(head, names)
            if child in families:
                self._fail(head, f"{variables[child].name!r} has a second probability block")
            family = [variables[at] for at in (*parents, child)]
            families[child] = parents, self._table(head, family, entries)
        for at, (variable, head) in enumerate(self._variables.values()):
            if at not in families:
                self._fail(head, f"{variable.name!r} has no probability block")
        try:
            return network_of(variables, [families[at] for at in range(len(variables))])
        except DataError as error:
            raise DataError(f"{self._source}: {error}") from None

    def _next(self) -> _Piece:
        found = _PIECE.match(self._text, self._at)
        assert found is not None
        self._at = found.end()
        return _Piece(found[1].rstrip(), found[2], found.start(1))

    def _blocks(self) -> Iterator[tuple[_Piece, list[_Piece]]]:
        """Take in the variables, and yield each probability block's head and entries."""
        while (head := self._next()).text or head.end:
            if not head.text and head.end == ";":
                continue
            if not (found := _HEAD.fullmatch(head.text)) or head.end != "{":
                self._fail(head, "expected 'network', 'variable' or 'probability', then a brace")
            kind, head = found[1].lower(), head._replace(text=found[2])
            statements = self._statements(head)
            if kind == "variable":
                self._declare(head, statements)
            elif kind == "probability":
                yield head, statements

    def _statements(self, head: _Piece) -> list[_Piece]:
        """Read to the end of a block. A type is followed by its list of states."""
        statements: list[_Piece] = []
        while True:
            while found := _PROPERTY.match(self._text, self._at):
                self._at = found.end()
            piece = self._next()
            if not piece.end or (piece.end == "{" and _HEAD.fullmatch(piece.text)):
                self._fail(head, "this block has no closing brace")
            statements += [piece] if piece.text else []
            if piece.end == "}":
                return statements
            if piece.end == "{":
                if not _TYPE.fullmatch(piece.text):
                    self._fail(piece, "expected 'type discrete [ n ]' before a list of states")
                statements.append(self._next())
                if statements[-1].end != "}":
                    self._fail(piece, "the list of states has no closing brace")

    def _declare(self, head: _Piece, statements: list[_Piece]) -> None:
        name = _name(head.text)
        if len(statements) != 2 or not (found := _TYPE.fullmatch(statements[0].text)):
            self._fail(head, f"{name!r} needs one 'type discrete [ n ] {{ states }};'")
        states = _names(statements[1].text, int(found[1]))
        if len(states) != int(found[1]) or not states:
            listed = f"lists {len(states)}: {listing(states)}"
            self._fail(statements[0], f"{name!r} declares {found[1]} states, but {listed}")
        if len(set(states)) < len(states):
            self._fail(statements[1], f"{name!r} lists a state twice")
        if name in self._variables or not head.text:
            self._fail(head, f"{name!r} is declared twice" if name else "a variable has no name")
        self._variables[name] = Variable(name, tuple(states)), head

    def _family(self, head: _Piece, names: Names) -> list[int]:
        """Return the child, then its parents. Old files have no bar between them."""
        if not (head.text.endswith(")") and (found := _FAMILY.fullmatch(head.text[:-1]))):
            self._fail(head, "expected ( child | parents )")
        family = []
        for part in filter(None, found.groups()):
            for text in _BETWEEN_COMMAS.findall(part):
                family += [_name(text)] if names.find(_name(text)) is not None else _names(text)
        if unknown := [name for name in family if names.find(name) is None]:
            self._fail(head, str(no_variable(unknown[0], list(self._variables))))
        positions = [at for name in family if (at := names.find(name)) is not None]
        if not 0 < len(set(positions)) == len(positions):
            self._fail(head, "a family needs a child, and distinct parents other than the child")
        return positions

    def _table(self, head: _Piece, family: list[Variable], entries: list[_Piece]) -> Array:
        *parents, child = family
        shape = [len(variable.states) for variable in family]
        self._n_cells += math.prod(shape)
        if self._n_cells > _MOST_CELLS or len(shape) > 32:
            self._fail(head, f"the tables have over {_MOST_CELLS:,} cells, or this over 31 parents")
        table, is_given, default = np.zeros(shape), np.zeros(shape[:-1], bool), None
        for entry in entries:
            if not (found := _ENTRY.fullmatch(entry.text)):
                self._fail(entry, "expected 'table', 'default' or ( states ), then probabilities")
            word, cell = (found[1] or "").lower(), tuple[int, ...]()
            if word == "default":
                default = self._numbers(entry, found[2], shape[-1])
                continue
            if word == "table":  # the child's state changes slowest
                numbers = self._numbers(entry, found[2], table.size).reshape(shape[-1], -1)
                table[...] = numbers.T.reshape(shape)
            else:
                cell = self._cell(entry, found[3], parents)
                table[cell] = self._numbers(entry, found[4], shape[-1])
            if is_given[cell].any():
                self._fail(entry, f"these probabilities of {child.name!r} are given twice")
            is_given[cell] = True
        if default is not None:
            table[~is_given] = default
        elif not is_given.all():
            first = np.unravel_index(is_given.argmin(), is_given.shape)
            states = ", ".join(
                parent.states[int(at)] for parent, at in zip(parents, first, strict=True)
            )
            self._fail(head, f"{child.name!r} has no probabilities for ({states})")
        try:
            return checked_chances(family, table)
        except DataError as error:
            self._fail(head, str(error))

    def _cell(self, entry: _Piece, text: str, parents: list[Variable]) -> tuple[int, ...]:
        if len(states := _names(text, len(parents))) != len(parents):
            self._fail(entry, f"expected {counted(len(parents), 'state')}, or a semicolon")
        try:
            return tuple(map(Variable.position, parents, states))
        except DataError as error:
            self._fail(entry, str(error))

    def _numbers(self, entry: _Piece, text: str, count: int) -> Array:
        numbers = []
        for word in text.replace(",", " ").split():
            try:
                numbers.append(float(word))
            except ValueError:
                self._fail(entry, f"expected a number or a semicolon, but found {word[:40]!r}")
        if len(numbers) != count:
            hint = " (decimals need a point, not a comma)" * bool(re.search(r"\b0,\d", text))
            self._fail(entry, f"expected {count:,} probabilities, but found {len(numbers):,}{hint}")
        return np.array(numbers)

    def _fail(self, piece: _Piece, problem: str) -> NoReturn:
        line = self._text.count("\n", 0, piece.position) + 1
        excerpt = self._text[piece.position : piece.position + 60].partition("\n")[0].strip()
        stop = "" if problem.endswith((".", "?")) else "."
        raise DataError(f"{self._source}, line {line} ({excerpt!r}): {problem}{stop}") from None
