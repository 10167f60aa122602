"""BIF files, as programs write them and as people change them."""

import gzip
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tercet import BayesianNetwork, DataError

PLAIN = """network unknown {
}
variable Müdigkeit {
  type discrete [ 2 ] { übermüdet, ausgeruht };
}
variable oxygen {
  type discrete [ 3 ] { <5, 5-12, >=12/h };
}
variable alarm {
  type discrete [ 2 ] { on, off };
}
probability ( Müdigkeit ) {
  table 0.25, 0.75;
}
probability ( oxygen ) {
  table 0.1, 0.3, 0.6;
}
probability ( alarm | Müdigkeit, oxygen ) {
  (übermüdet, <5) 0.9, 0.1;
  (ausgeruht, <5) 0.8, 0.2;
  (übermüdet, 5-12) 0.7, 0.3;
  (ausgeruht, 5-12) 0.4, 0.6;
  (übermüdet, >=12/h) 0.4, 0.6;
  (ausgeruht, >=12/h) 0.4, 0.6;
}
"""
ROWS = PLAIN[PLAIN.index("  (übermüdet, <5)") : -2]
FORMS = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "utf-16": PLAIN.encode("utf-16"),
    "cp1252": PLAIN.encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode()),
    "one line": re.sub(r"\s*([{}();|,])\s*", r"\1", PLAIN),
    "no commas": PLAIN.replace(",", ""),
    "no network": PLAIN.replace("network unknown {\n}\n", ""),
    "tables first": PLAIN[PLAIN.index("probability") :] + PLAIN[: PLAIN.index("probability")],
    "comments": "// it's \"mine {\n"
    + PLAIN.replace(";\n", "; // a; }\n").replace("(", "/* (\n */("),
    "properties": PLAIN.replace(
        "{\n", '{\n property "at = (1; 2)";\n property see http://a.b/{c};\n'
    ),
    "javabayes": re.sub(r"(Müdigkeit|oxygen|alarm|on|off)\b", r'"\1"', PLAIN).replace(" |", ""),
    "whole table": PLAIN.replace(ROWS, "table .9 .7 .4 .8 .4 .4 1e-1 .3 .6 .2 .6 .6;"),
    "default": re.sub(r"  \(.*0.6;\n", "", PLAIN)[:-2] + "default 0.4, 0.6; }",
    "other case": PLAIN.replace("( oxygen )", "( OXYGEN )").replace("variable", "Variable"),
    "loose semicolons": PLAIN.replace("}\n", "};\n").replace("0.75;", "0.75"),
    "rounded": PLAIN.replace("0.25, 0.75", "0.249, 0.747"),
}


def read(tmp_path, content):
    (tmp_path / "net.bif").write_bytes(content if isinstance(content, bytes) else content.encode())
    return BayesianNetwork.read_bif(tmp_path / "net.bif")


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_network(tmp_path, form):
    network = read(tmp_path, FORMS[form])
    assert network.states_ == {
        "Müdigkeit": ["übermüdet", "ausgeruht"],
        "oxygen": ["<5", "5-12", ">=12/h"],
        "alarm": ["on", "off"],
    }
    assert network.parents("alarm") == ["Müdigkeit", "oxygen"]
    assert_allclose(network.table("Müdigkeit"), [0.25, 0.75])
    assert_allclose(network.table("alarm")[..., 0], [[0.9, 0.7, 0.4], [0.8, 0.4, 0.4]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.25, 0.75", "0.25, 0.5", r"line 12 .*'Müdigkeit' sum to 0.75"),
        ("0.7, 0.3", "0.7, 0.7", "given Müdigkeit=übermüdet, oxygen=5-12 sum to 1.4"),
        ("0.25, 0.75", "-0.25, 1.25", "between 0 and 1"),
        ("0.25, 0.75", "nan, 1", "between 0 and 1"),
        ("0.25, 0.75", "0,25, 0,75", "line 13 .*found 4 .decimals need a point"),
        ("0.25, 0.75", "25%, 75%", "line 13 .*found '25%'"),
        ("0.9, 0.1;", "0.9, 0.1", "line 19 .*or a semicolon"),
        ("[ 3 ]", "[ 4 ]", "line 7 .*declares 4 states, but lists 3"),
        ("on, off", "on, on", "line 10 .*a state twice"),
        ("(ausgeruht, <5)", "(wach, <5)", "line 20 .*'Müdigkeit' has no state 'wach'"),
        ("(ausgeruht, <5)", "(übermüdet, <5)", "line 20 .*given twice"),
        ("  (ausgeruht, <5) 0.8, 0.2;\n", "", r"no probabilities for \(ausgeruht, <5\)"),
        ("Müdigkeit, oxygen )", "Müdigkeit, oxigen )", "line 18 .*no variable 'oxigen'. Did"),
        ("( oxygen ) {\n  table", "( oxygen | alarm ) {\n  default", "cycle.*oxygen -> alarm"),
        ("( oxygen )", "( oxygen | oxygen )", "distinct parents"),
        (
            "probability ( oxygen ) {\n  table 0.1, 0.3, 0.6;\n}\n",
            "",
            "'oxygen' has no probability",
        ),
        ("variable alarm", "variable oxygen", "declared twice"),
        ("0.75;\n}", "0.75;", "line 12 .*no closing brace"),
        ("discrete [ 2 ] { on", "continuous { on", "type discrete"),
        (PLAIN, "a,b\n1,2\n", "line 1 .*expected 'network'"),
        (PLAIN, '<?xml version="1.0"?><BIF>', "is XML"),
        (PLAIN, "", "declares no variable"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_file_is_refused_with_its_line(tmp_path, old, new, message):
    with pytest.raises(DataError, match=f"net.bif.*{message}"):
        read(tmp_path, PLAIN.replace(old, new))


def test_a_file_cut_short_is_never_read(tmp_path):
    for length in range(0, len(PLAIN) - 1, 3):
        with pytest.raises(DataError):
            read(tmp_path, PLAIN[:length])


@pytest.mark.parametrize("seed", range(25))
def test_any_names_and_tables_survive_writing(tmp_path, seed):
    generator = np.random.default_rng(seed)
    pieces = [*'aB7 ,;|"\\{}()[]/*:=\n\té价', "//", "/*", "table", "property", "default"]

    def names(count):
        return [
            f"{''.join(generator.choice(pieces, generator.integers(4)))}{at}"[::way]
            for at, way in zip(range(count), generator.choice([1, -1], count), strict=True)
        ]

    states = {name: list(dict.fromkeys(names(generator.integers(1, 4)))) for name in names(4)}
    parents = {name: list(states)[max(0, at - 2) : at] for at, name in enumerate(states)}
    tables = {
        name: generator.dirichlet([0.3] * len(own), [len(states[other]) for other in parents[name]])
        for name, own in states.items()
    }
    BayesianNetwork.from_tables(states, parents, tables).write_bif(tmp_path / "net.bif")
    network = BayesianNetwork.read_bif(tmp_path / "net.bif")
    assert network.states_ == states
    for name, table in tables.items():
        assert network.parents(name) == parents[name]
        assert_allclose(network.table(name), table, rtol=1e-13)
