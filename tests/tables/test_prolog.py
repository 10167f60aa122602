import shutil
import subprocess

import pytest

from tercet.core.errors import DataError
from tercet.tables.prolog import ground_text, read_terms

SPELLINGS = r"""
:- dynamic p/1, 'q.'/2.  % a directive. With a full stop
p(ann). p('ann'). p( ann ) .
/* p(hidden).
   */ p('Ann''s'). p('Ann\'s'). p("Ann's"). p('say ""'). p('% no comment'). p('a.\nb'). p('\x41\').
p(007). p(1_000). p(0x1F). p(0'a). p(-3). p(- 3). p(1.50). p(1.0e3). p(2.5E-7). p(-0.5).
p([]). p('[]'). p([a, [1,2] | [c]]). p([a|b]). p(f(g(x),
  y)). p(a-b-c). p(1+2*3). p(a:b:c). p((a, b)). p(+). p(zoë). p(東京).
"""


def written(text):
    return [ground_text(term) for _, term in read_terms(text, "facts.pl")]


def test_each_constant_has_one_spelling():
    assert written("p(ann). p('ann'). p( ann ) .") == ["p(ann)"] * 3
    assert written(r"p('Ann''s'). p('Ann\'s').") == [r"p('Ann\'s')"] * 2
    assert written("p(31, 1.5). p(0x1F, 1.50). p(031, 15.0e-1).") == ["p(31, 1.5)"] * 3
    assert len(set(written("p(1). p(1.0). p('1'). p(\"1\"). p([]). p('[]')."))) == 6
    assert written("\n".join(f"{term}." for term in written(SPELLINGS))) == written(SPELLINGS)


@pytest.mark.skipif(not shutil.which("swipl"), reason="SWI-Prolog is not installed")
def test_swi_prolog_reads_the_same_terms(tmp_path):
    ours = "".join(f"ours({term}).\n" for term in written(SPELLINGS))
    (tmp_path / "facts.pl").write_text(f":- encoding(utf8).\n{SPELLINGS}{ours}", "utf-8")
    question = "findall(p(X), p(X), A), findall(T, ours(T), B), length(A, N), A == B, write(N)"
    command = ["swipl", "-g", question, "-t", "halt", tmp_path / "facts.pl"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.stdout, done.stderr) == (str(len(written(SPELLINGS))), "")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("p(b)", "expected a full stop"),
        ("p(b.", r"expected ',' or '\)'"),
        ("p(b c).", r"expected ',' or '\)'"),
        ("p(b,).", "expected a term"),
        ("p(b)).", "expected a full stop"),
        ("p (b).", "expected a full stop"),
        ("p('b).", "a quote is not closed"),
        ("/* p(b).", "a comment is not closed"),
        (r"p('\q').", "a backslash"),
        ("p(\u2018b\u2019).", "this is not Prolog"),
        ("p(" * 200, "terms are nested"),
        ("p(1.0e999).", "this number is too large"),
        pytest.param(f"p(0x{'f' * 4000}).", "this number is too large", id="long"),
    ],
)
def test_a_syntax_error_names_its_line(line, problem, newline):
    with pytest.raises(DataError, match=rf"facts.pl, line 3, column \d+: {problem}"):
        written(newline.join(["p(a). /* two", "lines */", line, "", "p(c)."]))
