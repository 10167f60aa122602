"""Reading Prolog text: facts, and rules over them. Each constant gets one spelling."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from tercet.core.errors import DataError

_TOKEN = re.compile(
    r"""
    (?:\s+|%[^\n]*|/\*.*?\*/)*+
    (?: (?P<number>0'(?:\\.|''|[^\n])|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+
                  |[0-9]+(?:_[0-9]+)*(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)
      | (?P<word>\w[\w\u0300-\u036f]*)
      | (?P<end>\.(?=\s|%|\Z))
      | (?P<mark>[(),|\[\]{}])
      | (?P<quoted>'(?:[^'\\\n]|''|\\(?:x[0-9a-fA-F]+\\|[0-7]+\\|.))*+'
                  |"(?:[^"\\\n]|""|\\(?:x[0-9a-fA-F]+\\|[0-7]+\\|.))*+")
      | (?P<symbol>(?!/\*)[-+*/\\^<>=~:.?@\#&$]+|[!;])
      | (?P<eof>\Z)
      | (?P<stray>.))
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]+)\\?|([0-7]+)\\?|u(.{4})|U(.{8})|(.))|''|\"\"", re.DOTALL)
_ESCAPED = dict(zip("abefnrstv\\'\"`", "\a\b\x1b\f\n\r \t\v\\'\"`", strict=True)) | {"\n": ""}
_PLAIN_ATOM = re.compile(r"[a-z][a-zA-Z0-9_]*")
# Words that Prolog reads as prefix operators: bare, they cannot stand beside another operator.
_OPERATOR_WORDS = frozenset(
    "dynamic discontiguous initialization meta_predicate module_transparent multifile public "  # noqa: SIM905
    "table tnot thread_local thread_initialization volatile".split()
)
_RIGHT_ASSOCIATIVE = (";", "->", ",", ":", "^")
_PRECEDENCE = {
    name: precedence
    for precedence, names in {
        1200: ":- -->",
        1100: ";",
        1050: "->",
        1000: ",",
        700: r"= \= == \== < > =< >= =:= =\= @< @> @=< @>= =.. is",
        500: "+ -",
        400: "* / // mod",
        200: ": ^ **",
    }.items()
    for name in names.split()
}
_MOST_DEPTH, _MOST_DIGITS = 100, 1000


class Variable(NamedTuple):
    name: str


class Compound(NamedTuple):
    """A name with arguments. A list is named "[]", and one with a tail "[|]"."""

    name: str
    arguments: tuple["Term", ...]


# A string is an atom, a number or a Prolog string, as Prolog writes it.
Term: TypeAlias = str | Variable | Compound


def read_terms(text: str, source: str) -> Iterator[tuple[int, Term]]:
    """Yield each clause with the line that it starts on. Directives are passed over.

    >>> [(line, ground_text(term)) for line, term in read_terms("p('a', [01, 'B']).", "text")]
    [(1, "p(a, [1, 'B'])")]
    """
    return _Parser(text.replace("\r\n", "\n").replace("\r", "\n"), source).terms()


def ground_text(term: Term) -> str | None:
    """Write a term, or return None if it holds a variable."""
    if not isinstance(term, Compound):
        return term if isinstance(term, str) else None
    parts = [text for part in term.arguments if (text := ground_text(part)) is not None]
    if len(parts) < len(term.arguments):
        return None
    if term.name == "[|]":
        return f"[{', '.join(parts[:-1])}|{parts[-1]}]"
    return f"[{', '.join(parts)}]" if term.name == "[]" else f"{term.name}({', '.join(parts)})"


def atom(name: str) -> str:
    """Write a name as an atom, in quotes if it needs them."""
    is_plain = _PLAIN_ATOM.fullmatch(name) and name not in _OPERATOR_WORDS
    return name if is_plain else _quoted(name, "'")


def constant_for(value: Any) -> str | None:
    """Write a Python value as a constant, or return None for a missing one.

    >>> [constant_for(value) for value in ("ann", "Ann", 3.0, 1e-9, True, [1, "a"], math.nan)]
    ['ann', "'Ann'", '3', '1.0e-09', 'true', '[1, a]', None]
    """
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, list | tuple):
        return f"[{', '.join(constant_for(item) or 'none' for item in value)}]"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return _float_text(value) if isinstance(value, float) else atom(str(value))


def _float_text(value: float) -> str:
    digits, mark, exponent = repr(value).partition("e")
    return f"{digits}{'.0' * (digits[-1].isdigit() and '.' not in digits)}{mark}{exponent}"


def _quoted(text: str, quote: str) -> str:
    text = text.replace("\\", "\\\\").replace(quote, f"\\{quote}")
    return quote + "".join(c if c.isprintable() else f"\\x{ord(c):x}\\" for c in text) + quote


class _Parser:
    def __init__(self, text: str, source: str) -> None:
        self._text, self._source, self._tokens = text, source, _TOKEN.finditer(text)
        self._end = self._previous_end = 0
        self._advance()

    def terms(self) -> Iterator[tuple[int, Term]]:
        line, counted_to = 1, 0
        while self._kind != "eof":
            line, counted_to = line + self._text.count("\n", counted_to, self._start), self._start
            if self._token in (":-", "?-"):
                while self._kind not in ("end", "eof"):
                    self._advance()
            else:
                yield line, self._term(1200, 0)
            if self._kind != "end":
                self._fail("expected a full stop", self._previous_end)
            self._advance()

    def _advance(self) -> str:
        """Move to the next token, and return the one left behind."""
        left: str = getattr(self, "_token", "")
        if match := next(self._tokens, None):
            self._kind = kind = match.lastgroup or ""
            self._token, self._previous_end = match[kind], self._end
            self._start, self._end = match.span(kind)
            if kind == "stray":
                unclosed = {"'": "quote", '"': "quote", "/": "comment"}.get(self._token)
                self._fail(f"a {unclosed} is not closed" if unclosed else "this is not Prolog")
        return left

    def _term(self, most: int, depth: int) -> Term:
        term = self._primary(depth)
        while (precedence := _PRECEDENCE.get(self._token, 9999)) <= most:
            name, depth = self._advance(), depth + 1
            right = self._term(precedence - (name not in _RIGHT_ASSOCIATIVE), depth)
            term = Compound(atom(name), (term, right))
        return term

    def _primary(self, depth: int) -> Term:
        kind, token = self._kind, self._token
        if depth > _MOST_DEPTH:
            self._fail(f"terms are nested over {_MOST_DEPTH} deep")
        if kind == "number":
            return self._number("")
        if kind in ("end", "eof") or (kind == "mark" and token not in "(["):
            self._fail("expected a term", self._previous_end if kind == "eof" else None)
        name = self._unquoted(token) if kind == "quoted" else token
        self._advance()
        is_adjacent = self._start == self._previous_end
        if token == "(":
            return self._closed(self._term(1200, depth + 1), ")")
        if token == "[":
            return self._list(depth + 1)
        if token[0] == '"':
            return _quoted(name, '"')
        if kind == "word" and (token[0] == "_" or token[0].isupper()):
            return Variable(token)
        if self._token == "(" and is_adjacent:
            self._advance()
            return self._closed(Compound(atom(name), self._arguments(depth + 1)), ")")
        if token == "-" and self._kind == "number" and is_adjacent:
            return self._number("-")
        if token in ("-", "+", "\\+") and (
            self._kind not in ("mark", "end") or self._token in "(["
        ):
            return Compound(atom(name), (self._term(900 if token == "\\+" else 200, depth + 1),))
        return atom(name)

    def _arguments(self, depth: int) -> tuple[Term, ...]:
        arguments = [self._term(999, depth)]
        while self._token == ",":
            self._advance()
            arguments.append(self._term(999, depth))
        return tuple(arguments)

    def _list(self, depth: int) -> Term:
        items = () if self._token == "]" else self._arguments(depth)
        if self._token != "|":
            return self._closed(Compound("[]", items), "]")
        self._advance()
        tail = self._term(999, depth)
        if isinstance(tail, Compound) and tail.name in ("[]", "[|]"):
            return self._closed(Compound(tail.name, items + tail.arguments), "]")
        return self._closed(Compound("[|]", (*items, tail)), "]")

    def _closed(self, term: Term, bracket: str) -> Term:
        if self._token != bracket:
            self._fail(f"expected ',' or '{bracket}'", self._previous_end)
        self._advance()
        return term

    def _number(self, sign: str) -> str:
        token = self._token
        if token.startswith("0'"):
            token = str(ord(self._unquoted(f"'{token[2:]}'")[:1] or "'"))
        is_whole = token[:2] in ("0x", "0o", "0b") or token.replace("_", "").isdecimal()
        if len(token) > _MOST_DIGITS or not (is_whole or math.isfinite(float(token))):
            self._fail("this number is too large")
        self._advance()
        if is_whole:
            return str(int(sign + token, 0 if token[1:2].isalpha() else 10))
        return _float_text(float(sign + token))

    def _unquoted(self, token: str) -> str:
        def character(match: re.Match[str]) -> str:
            hexadecimal = match[1] or match[3] or match[4]
            if hexadecimal or match[2]:
                return chr(int(hexadecimal, 16) if hexadecimal else int(match[2], 8))
            if match[5]:
                return _ESCAPED[match[5]]
            return token[0] if match[0][0] == token[0] else match[0]

        try:
            return _ESCAPE.sub(character, token[1:-1])
        except (KeyError, ValueError, OverflowError):
            self._fail("a backslash starts no known escape")

    def _fail(self, problem: str, position: int | None = None) -> NoReturn:
        position = self._start if position is None else position
        start = self._text.rfind("\n", 0, position) + 1
        line = self._text.count("\n", 0, position) + 1
        excerpt = self._text[max(start, position - 40) : position + 40].split("\n")[0].strip()
        where = f"{self._source}, line {line}, column {position - start + 1}"
        raise DataError(f"{where}: {problem}, in {excerpt!r}.") from None
