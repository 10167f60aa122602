"""A reader of the manual, who types in each example and compares what comes out with the page.

CONTRIBUTING.md gives the rules that a page's examples follow.
"""

import ast
import contextlib
import doctest
import io
import re
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import typer

from tercet import cli

_FENCE = re.compile(
    r"(?P<mark>^ *<!-- not run: \S.* -->\n+)?"
    r"^(?P<indent> *)```(?P<language>\w*)(?: title=\"(?P<title>[^\"]+)\")?\n"
    r"(?P<text>(?s:.*?))^(?P=indent)```$",
    re.MULTILINE,
)
_NUMBER = re.compile(r"\b[0-9a-f]{12,}\b|-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?")  # or a checksum
_SERVER_ON_PAGE = re.compile(r"(?:localhost|127\.0\.0\.1):8000")
_NEEDS_ATTENTION = 1  # the exit code of `tercet monitor`, which is no failure


@dataclass
class Block:
    language: str
    text: str
    line: int
    title: str | None
    is_run: bool
    printed: str | None = None


def blocks_of(page):
    """A ```text block straight after a ```python block becomes what that one prints."""
    blocks, end = [], 0
    for found in _FENCE.finditer(page):
        line = page.count("\n", 0, found.start("text")) + 1
        text = textwrap.dedent(found["text"])
        block = Block(found["language"], text, line, found["title"], not found["mark"])
        follows_code = blocks and blocks[-1].language == "python"
        is_adjacent = not page[end : found.start()].strip()
        if follows_code and is_adjacent and block.language == "text" and not block.title:
            blocks[-1].printed = text
        else:
            blocks.append(block)
        end = found.end()
    return blocks


def commands_of(text):
    """Yield each `$ command` and the output under it. An open quote or a backslash continues it."""
    for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        command, *lines = entry.splitlines()
        while command.endswith("\\") or command.split(" # ")[0].count("'") % 2:
            command = command.removesuffix("\\") + lines.pop(0)
        yield command, "\n".join(lines)


def reads_as(shown, output):
    """Whether the output is as shown, whatever the white space. `...` stands for anything."""
    pieces = (re.escape("".join(piece.split())) for piece in shown.split("..."))
    return re.fullmatch(".*".join(pieces), "".join(output.split())) is not None


def result_in(comment):
    """The Python literal that a comment starts with, as text, or None if it is only words."""
    ends = [found.start() for found in re.finditer(r"[:,;] |$", comment)]
    for end in reversed(ends):
        with contextlib.suppress(ValueError, SyntaxError):
            ast.literal_eval(comment[:end])
            return comment[:end]
    return None


def agrees(shown, value):
    """Whether a value is the literal `shown`, each fraction to within 1 in its last digit."""
    node = ast.parse(shown, mode="eval").body
    if isinstance(node, ast.List | ast.Tuple):
        parts = [ast.get_source_segment(shown, part) for part in node.elts]
        return len(parts) == len(value) and all(map(agrees, parts, value))
    literal = ast.literal_eval(node)
    if isinstance(literal, float) or (isinstance(value, float) and type(literal) is int):
        return abs(value - literal) <= 1.001 * 10.0 ** Decimal(shown).as_tuple().exponent
    return literal == value


class Reader(contextlib.ExitStack):
    """Follows one page in the current folder. Leaving it stops a server that the page started."""

    def __init__(self, path, namespace):
        super().__init__()
        self._path, self._namespace = path, namespace
        self._server = None

    def follow(self):
        for block in blocks_of(self._path.read_text(encoding="utf-8")):
            try:
                self._follow_block(block)
            except Exception as error:
                error.add_note(f"In the block at {self._path}:{block.line}")
                raise

    def _follow_block(self, block):
        if block.title:
            Path(block.title).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            self._python(block)
        elif block.language == "pycon":
            self._doctest(block)
        elif block.language == "console":
            for command, shown in commands_of(block.text):
                self._command(command, shown, block.is_run)

    def _at_own_server(self, text):
        """A page's port 8000 may be anyone's here, so only the page's own server is called."""
        assert self._server or not _SERVER_ON_PAGE.search(text), "The page has started no server."
        return _SERVER_ON_PAGE.sub(str(self._server), text)

    def _python(self, block):
        source = self._at_own_server(block.text) if block.is_run else block.text
        source = "\n" * (block.line - 1) + source  # so that a traceback shows the page's lines
        with contextlib.redirect_stdout(io.StringIO()) as output:
            for statement in ast.parse(source).body:
                if block.is_run or getattr(statement, "module", "").startswith("tercet"):
                    last_line = source.splitlines()[statement.end_lineno - 1].encode()
                    self._statement(statement, last_line[statement.end_col_offset :].decode())
        if block.is_run and block.printed:
            assert reads_as(block.printed, output.getvalue()), f"It prints:\n{output.getvalue()}"

    def _statement(self, statement, rest_of_line):
        shown = result_in(rest_of_line.strip().removeprefix("#").strip())
        if shown is None or not isinstance(statement, ast.Expr):
            exec(compile(ast.Module([statement], []), self._path, "exec"), self._namespace)
            return
        code = compile(ast.Expression(statement.value), self._path, "eval")
        value = eval(code, self._namespace, {"print": lambda printed: printed})
        assert agrees(shown, value), f"Line {statement.lineno} shows {shown}, but gives {value!r}."

    def _doctest(self, block):
        parser = doctest.DocTestParser()
        test = parser.get_doctest(block.text, self._namespace, "", str(self._path), block.line - 1)
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        runner = doctest.DocTestRunner(verbose=False, optionflags=flags)
        report = []
        if block.is_run:
            runner.run(test, out=report.append, clear_globs=False)
            self._namespace |= test.globs
        assert not report, "".join(report)

    def _command(self, command, shown, is_run):
        words = shlex.split(command, comments=True)
        if not is_run:
            if words[0] == "tercet" and words[1][0] != "-":  # its options must still exist
                typer.main.get_command(cli.app).commands[words[1]].make_context("", words[2:])
            return
        if words[0] == "curl":
            assert _SERVER_ON_PAGE.search(command), "An example may call only the page's server."
            words = shlex.split(self._at_own_server(command), comments=True)
            output = subprocess.run(words, capture_output=True, text=True, check=True).stdout
        elif words[:2] == ["tercet", "serve"]:
            output = self._serve(words[1:])
        elif words[0] == "tercet":
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                code = cli.app(words[1:], prog_name="tercet", standalone_mode=False)
            assert code in (None, 0, _NEEDS_ATTENTION)
            output = printed.getvalue()
        else:
            assert "tercet" not in words, "Mark a command in a pipeline as not run."
            return
        # A search's figures move with the processor, so only the words around them are compared.
        is_as_shown = reads_as(_NUMBER.sub("0", shown), _NUMBER.sub("0", output))
        assert is_as_shown or not shown, f"`{command}` prints:\n{output}"

    def _serve(self, arguments):
        assert "--host" not in arguments, "Mark a server that listens beyond loopback as not run."
        command = [Path(sys.executable).with_name("tercet"), *arguments, "--port", "0"]
        process = self.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        self.callback(process.terminate)
        for line in process.stderr:
            if address := re.search(r"127\.0\.0\.1:\d+", line):
                self._server = address[0]
                return line
        raise AssertionError("The server did not start.")
