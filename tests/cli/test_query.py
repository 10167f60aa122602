"""tercet query."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

import tercet
from tercet.cli import app


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = tercet.BayesianNetwork.from_tables(
        {"ill": ["yes", "no"], "CO2": ["<7.5", ">=7.5"], "a=b": ["x", "y"]},
        {"CO2": ["ill"], "a=b": ["ill"]},
        {"ill": [0.2, 0.8], "CO2": [[0.1, 0.9], [0.85, 0.15]], "a=b": [[1, 0], [0.5, 0.5]]},
    )
    network.write_bif("net.bif")
    tercet.save(network, "net.tercet")
    tercet.save(tercet.MarkovChain().fit("abab"), "chain.tercet")


def run(line):
    return CliRunner().invoke(app, ["query", *line.split()], catch_exceptions=False).output


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("model", ["net.bif", "net.tercet"])
def test_a_query_prints_the_posterior_and_its_method(model):
    assert run(f"{model} ill --given CO2=>=7.5").splitlines() == [
        "P(ill | CO2=>=7.5)",
        "  ill  probability",
        "  yes  0.6",
        "  no   0.4",
        "Exact, by junction tree.",
    ]
    assert "  yes  0.75\n" in run(f"{model} ill --given co2=>=7.5 a=b=x")
    assert "  no   y    0.4\n" in run(f"{model} ill a=b")
    assert "Approximate, by likelihood weighting. A junction tree would need" in run(
        f"{model} ill --given a=b=x --max-megabytes 0"
    )


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("net.bif CO2 --given ill=yes --given a=b=y", "impossible.*ill=yes, a=b=y"),
        ("net.bif CO2 --given ill=maybe", "'ill' has no state 'maybe'"),
        ("net.bif CO2 --given ill", "NAME=VALUE"),
        ("net.bif CO2 --given ill=yes ill=no", "both 'yes' and 'no'"),
        ("nett.bif ill", "no such file. Did you mean 'net.bif'"),
        ("chain.tercet a", "is a MarkovChain"),
    ],
)
def test_faults_are_named(line, message):
    with pytest.raises(tercet.TercetError, match=message):
        run(line)


@pytest.mark.usefixtures("files")
def test_a_query_imports_no_scikit_learn():
    code = """
import sys, tercet
for model in "net.bif", "net.tercet":
    assert abs(tercet.query(model, "ill", given={"CO2": ">=7.5"})["yes"] - 0.6) < 1e-12
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
