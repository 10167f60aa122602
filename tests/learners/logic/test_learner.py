import itertools
import pickle
import random
import shutil
import subprocess

import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import tercet
from benchmarks.relational import WORLDS, closure, examples, family, joined, mistakes
from tercet import DataError, LogicProgramLearner
from tercet.core.deadline import deadline
from tercet.optimizers import BeamSearch, BranchAndBound, GreedySearch
from tercet.representations.clauses import Literal, literal_text
from tercet.tables.prolog import constant_for

CHAIN = "edge(a, b). edge(b, c). edge(c, d). edge(d, e). edge(x, y). edge(y, z)."
PATHS = "path(a, b). path(a, c). path(a, e). path(b, e). path(c, d). path(x, z)."


def quick(**settings):
    return LogicProgramLearner(optimizer=BeamSearch(8), **settings)


def swi_prolog_answers(learner, rows, folder):
    if not shutil.which("swipl"):
        pytest.skip("SWI-Prolog is not installed")
    name = learner.program_.target.name
    goals = [literal_text(Literal(name, tuple(map(constant_for, row)))) for row in rows]
    lines = [learner.to_text(with_facts=True), *(f"asked({goal})." for goal in goals)]
    (folder / "program.pl").write_text(":- encoding(utf8).\n" + "\n".join(lines) + "\n", "utf-8")
    question = "forall(asked(G), (G -> write(1) ; write(0)))"
    command = ["swipl", "-g", question, "-t", "halt", folder / "program.pl"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert not done.stderr
    return [answer == "1" for answer in done.stdout]


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("grandparent", "positives"),
        ("sibling", "both"),
        ("cousin", "both"),
        ("ancestor", "positives"),
        ("reachable", "noisy"),
        ("reachable through red", "closed"),
        ("in a triangle", "both"),
        ("even", "positives"),
        ("even, with no zero/1", "both"),
        ("member", "both"),
        ("length", "closed"),
        ("customers", "noisy"),
    ],
)
def test_a_program_is_right_in_a_new_world_and_swi_prolog_agrees(name, given, tmp_path):
    facts, truth, domains = world = WORLDS[name](0)
    positives, negatives = examples(world, 100, noise=0.08 * (given == "noisy"))
    learner = quick(closed_world=given == "closed").fit(
        facts,
        truth if given == "closed" else positives,
        negatives if given in "both noisy" else None,
    )
    assert mistakes(learner, WORLDS[name](1)) == 0
    assert (learner.n_missed_ > 0) == (given == "noisy")
    rows = list(itertools.product(*domains))
    assert swi_prolog_answers(learner, rows, tmp_path) == learner.predict(rows).tolist()


def test_the_public_problems_are_solved(real_data):
    def fitted(name, *files):
        folder = real_data / "relational" / name
        return LogicProgramLearner().fit(folder / "bk.pl", *(folder / file for file in files))

    facts = family(0)
    parent, people = {*facts["mother"], *facts["father"]}, [facts["male"] + facts["female"]] * 2
    assert not mistakes(fitted("kinship_ancestor", "exs.pl"), (facts, closure(parent), people))
    grandparent = fitted("kinship_grandparent", "exs.pl")
    assert not mistakes(grandparent, (facts, joined(parent, parent), people))
    trains = fitted("michalski_trains", "pos.pl", "neg.pl")
    assert trains.to_text() == "eastbound(A) :- has_car(A, B), closed(B), short(B)."
    folder = real_data / "relational" / "trains_1000"
    lines = (folder / "exs.pl").read_text().split()
    assert LogicProgramLearner().fit(folder / "bk.pl", lines[::2]).score(lines[1::2]) == 1


def test_a_closed_world_is_searched_for_its_rare_negatives():
    facts = family(0, n_couples=100)
    truth = {(a, b) for (p, a), (q, b) in itertools.product(facts["mother"], repeat=2) if p == q}
    truth = {(a, b) for a, b in truth if a != b}
    learner = quick(closed_world=True, recursion=False).fit({"mother": facts["mother"]}, truth)
    assert learner.to_text() == r"target(A, B) :- mother(C, A), mother(C, B), A \= B."


def test_negation_is_used_only_when_allowed(tmp_path):
    facts = {"bird": range(30), "penguin": range(0, 30, 3), "fish": range(30, 40)}
    flies = {"flies": [bird for bird in range(30) if bird % 3]}
    learner = quick(closed_world=True, negation=True).fit(facts, flies)
    assert learner.to_text() == r"flies(A) :- bird(A), \+ penguin(A)."
    rows = [(animal,) for animal in range(45)]
    assert swi_prolog_answers(learner, rows, tmp_path) == learner.predict(rows).tolist()
    assert "+" not in quick(closed_world=True).fit(facts, flies).to_text()


def test_files_text_tables_and_rows_give_one_program(tmp_path):
    edges = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "e"), ("x", "y"), ("y", "z")]
    frame = pd.DataFrame([*edges, ("q", None)], columns=["from", "to"])
    frame.to_csv(tmp_path / "edge.csv", sep=";", index=False)
    (tmp_path / "bk (1).pl").write_text(CHAIN.replace(". ", ".\r\n"), "utf-16")
    expected = quick().fit(CHAIN, PATHS).to_text(with_facts=True)
    assert "path(A, B) :- edge(A, B)." in expected
    for background in (
        {"edge": edges[::-1]},
        {"edge": frame},
        {"edge": pl.DataFrame(edges, orient="row")},
        str(tmp_path / "bk (1).pl"),
        [tmp_path / "edge.csv"],
        [{"edge": edges[:2]}, CHAIN],
    ):
        assert quick().fit(background, PATHS).to_text(with_facts=True) == expected
    assert quick().fit([CHAIN, PATHS], target="path").to_text(with_facts=True) == expected


def test_a_table_file_needs_no_header_and_its_integers_match_in_any_column(tmp_path):
    (tmp_path / "edge.csv").write_text("a,b\nb,c\nc,d\nd,e\nx,y\ny,z\n")
    assert len(quick().fit(tmp_path / "edge.csv", PATHS).background_.rows(("edge", 2))) == 6
    (tmp_path / "edge.csv").write_text("from,to\n1,2\n2,3\n3,end\n4,stop\n5,out\n")
    learner = quick().fit(CHAIN, PATHS)
    found = learner.predict(["path(1, end)", "path(4, end)"], tmp_path / "edge.csv")
    assert found.tolist() == [True, False]


def test_odd_names_survive_printing(tmp_path):
    names = ["Zoë", "it's", "a b", "back\\slash", "new\nline", "table", "[]", "7", 7, -1.5, 1e-9]
    pairs = list(itertools.pairwise(names))
    learner = quick().fit({"Comes before": pairs}, closure(pairs), target="is earlier")
    rows = list(itertools.product(names, repeat=2))
    expected = [row in closure(pairs) for row in rows]
    assert swi_prolog_answers(learner, rows, tmp_path) == learner.predict(rows).tolist() == expected


def test_rules_in_the_background_are_used():
    rules = r"""near(X, Y) :- edge(X, Y). near(X, Y) :- edge(Y, X).
        far(X, Z) :- near(X, Y), near(Y, Z), X \= Z."""
    pairs = [tuple(pair) for pair in ("ac", "ca", "bd", "db", "ce", "ec", "xz", "zx")]
    learner = quick(closed_world=True).fit([CHAIN, rules], pairs)
    assert learner.to_text() == "target(A, B) :- far(A, B)."


def test_prediction_keeps_order_and_takes_new_facts_and_constants(tmp_path):
    learner = quick().fit(CHAIN, PATHS)
    tercet.save(learner, tmp_path / "path.tercet")
    for copy in tercet.load(tmp_path / "path.tercet"), pickle.loads(pickle.dumps(learner)):
        assert copy.to_text(with_facts=True) == learner.to_text(with_facts=True)
        assert copy.predict("path(b, d). path(who, d). path(b, d).").tolist() == [True, False, True]
        assert copy.predict([]).tolist() == []
        ring = {"edge": [(at, (at + 1) % 300) for at in range(300)]}
        assert copy.predict([(5, 4), ("a", "b")], ring).tolist() == [True, False]
    assert learner.score("pos(path(b, d)). neg(path(d, b)). neg(path(a, d)).") == 2 / 3
    with pytest.warns(UserWarning, match="edge/2"):
        learner.predict([("a", "b")], "arc(a, b).")
    assert repr(clone(learner)) == repr(learner)
    with pytest.raises(NotFittedError):
        clone(learner).predict([("a", "b")])


def test_limits_and_deadlines_are_kept():
    facts, truth, _ = WORLDS["ancestor"](0)
    limits = {"max_body": 1, "max_clauses": 2, "optimizer": GreedySearch()}
    program = LogicProgramLearner(closed_world=True, **limits).fit(facts, truth).program_
    assert max(map(len, program.clauses)) == 2
    assert 1 <= sum(clause[0].name == "target" for clause in program.clauses) <= 2
    assert not quick(recursion=False).fit(CHAIN, PATHS).program_.is_recursive
    with deadline(0):
        learner = quick().fit(facts, truth)
    assert (learner.stop_reason_, learner.n_missed_) == ("deadline", len(truth))
    assert learner.to_text() == ":- dynamic target/2."


def test_random_labels_give_no_program():
    facts, _, (people, _) = WORLDS["parent"](0)
    pairs = random.Random(0).sample(list(itertools.product(people, people)), 250)
    assert not quick().fit(facts, pairs[:50], pairs[50:]).program_.clauses


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((CHAIN, "path(a, b). road(a, c)."), r"of path/2, but one is road\(a, c\)"),
        ((CHAIN, "neg(path(a, b))."), "no positive example"),
        ((CHAIN, "path('A', 'B')."), "No constant of the examples"),
        (([CHAIN, PATHS], PATHS), "background has facts of path/2"),
        (("% nothing\n", PATHS), "no facts"),
        (("nowhere.pl", PATHS), "Cannot read nowhere.pl"),
        (([("a", "b")], PATHS), "needs its relation's name"),
        ((CHAIN, [("a", None)]), "Row 1"),
        (("edge(a, b).\nedge(Ann, b).", PATHS), "line 2: a fact cannot hold a variable"),
        (("edge(a, b).\n\nbig(X) :- edge(X, Y), Y > 2.", PATHS), "line 3: this rule cannot"),
        (("edge(a, b).\nany(X, Y) :- edge(X, _).", PATHS), "line 2: .* each variable"),
        (("edge(a, b).\nto(X) :- egde(_, X).", PATHS), "Did you mean 'edge/2'"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(DataError, match=message):
        quick().fit(*arguments)


def test_branch_and_bound_is_refused():
    with pytest.raises(tercet.ParameterError, match=r"Use BeamSearch\(\) or GreedySearch"):
        LogicProgramLearner(optimizer=BranchAndBound()).fit(CHAIN, PATHS)
