"""CoNLL files: a token on each line, its annotations in columns, a blank line after a sentence."""

import os
import re
from collections import Counter
from typing import NamedTuple

from tercet.core.errors import DataError, ParameterError, counted, suggestion
from tercet.tables.file_text import text_of

_UNIVERSAL = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_ID = re.compile(r"\d+(?:[-.]\d+)?")
_SPACES = re.compile(" +")
_HEADINGS = frozenset({"id", "form", "word", "words", "token", "tokens"})
_TAG_HEADINGS = re.compile(r"misc|(?:\w+_)?(?:tag|label|u?pos|ner|chunk)s?", re.IGNORECASE)
_UNPARTED = re.compile(".[^,;|]*+[,;|].*[A-Z]")
_SPREADSHEET_QUOTES = re.compile(r'"((?=.*(?:[,;]|""))(?:[^"]|"")+)"')


class Corpus(NamedTuple):
    """`tags` is None if the file has none."""

    sentences: list[list[str]]
    tags: list[list[str]] | None


class _Line(NamedTuple):
    number: int
    fields: list[str]


def read_conll(
    path: str | os.PathLike[str], tag: str | int | None = None, *, encoding: str | None = None
) -> Corpus:
    """Read the words and one column of tags from CoNLL-U, or from the columns of CoNLL-2003.

    `tag` is a column's position, from 0 or from -1, or its name in CoNLL-U. The default is "upos"
    there, and elsewhere the last column. Comments, -DOCSTART- lines, and CoNLL-U's ranges such as
    3-4 and empty nodes such as 8.1 are passed over.
    """
    lines = _lines(text_of(path, encoding))
    rows = [line for line in lines if line.fields and not line.fields[0].startswith("#")]
    if not rows:
        raise DataError(f"{path} has no tokens.")
    width = Counter(len(row.fields) for row in rows).most_common(1)[0][0]
    n_numbered = sum(bool(_ID.fullmatch(row.fields[0])) for row in rows)
    is_numbered = width > 2 and n_numbered > 0.9 * len(rows) - 1 and n_numbered > 0
    column = _column(tag, width, is_numbered)
    first = rows[0].fields
    has_heading = first[0].lower() in _HEADINGS and _TAG_HEADINGS.fullmatch(first[-1])
    sentences, tags, is_open = list[list[str]](), list[list[str]](), False
    for number, fields in lines:
        if not fields or fields[0] == "-DOCSTART-" or (has_heading and fields is first):
            is_open = False
        elif not _is_comment(fields, width, is_numbered):
            if len(fields) != width or (is_numbered and not _ID.fullmatch(fields[0])):
                usual = counted(width, "column") + ", the first a number" * is_numbered
                raise DataError(
                    f"{path}, line {number:,}: most lines have {usual}, but this one has "
                    f"{len(fields)}: {' '.join(fields)[:60]!r}."
                )
            if is_numbered and not fields[0].isdigit():
                continue
            if not (fields[is_numbered] and fields[column]):
                raise DataError(f"{path}, line {number:,}: the word or its tag is empty.")
            if not is_open or (is_numbered and fields[0] == "1" and width == len(_UNIVERSAL)):
                sentences.append([])
                tags.append([])
            sentences[-1].append(fields[is_numbered])
            tags[-1].append(fields[column])
            is_open = True
    if not sentences:
        raise DataError(f"{path} has no tokens.")
    if width == 1 and sum(bool(_UNPARTED.match(row.fields[0])) for row in rows) > len(rows) / 2:
        raise DataError(f"{path} parts its columns with commas, semicolons or bars. Use tabs.")
    has_tags = width > 1 and any(label != "_" for labels in tags for label in labels)
    return Corpus(sentences, tags if has_tags else None)


def _lines(text: str) -> list[_Line]:
    """Split at tabs where there are any, since a word may then hold a space."""
    lines = []
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.strip(" \t\ufeff\x1a\0")
        if "\t" not in line:
            fields = _SPACES.split(line) if line else []
        else:
            fields = line.split("\t")
            fields = [field.strip(" ") for field in fields] if " " in line else fields
        if '"' in line:
            found = map(_SPREADSHEET_QUOTES.fullmatch, fields)
            fields = [
                m[1].replace('""', '"') if m else f for m, f in zip(found, fields, strict=True)
            ]
        if line.startswith('"# '):
            fields = ["#", "="]
        lines.append(_Line(number, fields))
    return lines


def _is_comment(fields: list[str], width: int, is_numbered: bool) -> bool:
    """Where lines have no numbers, # and #word may be tokens."""
    if not fields[0].startswith("#"):
        return False
    return is_numbered or (fields[0].strip("#") == "" and (len(fields) != width or "=" in fields))


def _column(tag: str | int | None, width: int, is_numbered: bool) -> int:
    is_universal = is_numbered and width == len(_UNIVERSAL)
    if tag is None:
        return _UNIVERSAL.index("upos") if is_universal else width - 1
    if isinstance(tag, str) and is_universal:
        if tag.lower() not in _UNIVERSAL:
            raise ParameterError(f"CoNLL-U has no column {tag!r}. {suggestion(tag, _UNIVERSAL)}")
        return _UNIVERSAL.index(tag.lower())
    if not isinstance(tag, int) or not -width <= tag < width:
        raise ParameterError(
            f"The file has {counted(width, 'column')} with no names, so tag must be a position "
            f"from 0 to {width - 1}, got {tag!r}."
        )
    return tag
