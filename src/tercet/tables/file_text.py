"""The text of a file that is no table, such as a network, a corpus or a logic program."""

import os

from tercet.core.errors import DataError
from tercet.tables.delimited import as_utf8, decoded, with_newlines, without_colours
from tercet.tables.options import ReadOptions
from tercet.tables.streams import all_of, chunks_of, opened


def text_of(path: str | os.PathLike[str], encoding: str | None = None) -> str:
    """Read a file, which may be compressed, with each kind of line end as one newline."""
    encoding = ReadOptions(encoding=encoding).encoding
    try:
        with opened(os.fspath(path)) as (stream, is_pipe):
            data = all_of(chunks_of(stream, is_pipe))
    except DataError as error:
        raise DataError(f"Cannot read {path}. {error}") from None
    try:
        data = as_utf8(data, encoding, None, [])[0] if data else data
        return decoded(with_newlines(without_colours(data)))
    except DataError:
        raise DataError(f"Cannot read {path} as text. Save it as UTF-8.") from None
