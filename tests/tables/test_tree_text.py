import ast
import re

import numpy as np
import pandas as pd
import pytest

from tercet import DecisionTreeClassifier, DecisionTreeRegressor
from tercet.tables.encoding import EncodingBuilder, Step
from tercet.tables.schema import Schema
from tercet.tables.tree_text import Question, condition_text, shortest_within

DATE_PARTS = {
    "month of when": lambda moment: moment.month,
    "day of the month of when": lambda moment: moment.day,
    "weekday of when (Monday is 0)": lambda moment: moment.weekday(),
    "hour of when": lambda moment: (moment - moment.normalize()) / pd.Timedelta(hours=1),
}


def table(seed, n_towns, gaps):
    generator, n_rows = np.random.default_rng(seed), 400
    frame = pd.DataFrame(
        {
            "size": 1e9 + generator.normal(size=n_rows) * 1e-5,
            "price": generator.normal(size=n_rows),
            "colour": generator.choice(["red", "it's", "a, b", "blue", f"new {seed}"], n_rows),
            "town": [f"town {at}" for at in generator.integers(n_towns, size=n_rows)],
            "when": pd.to_datetime(generator.integers(10**9, 2 * 10**9, n_rows), unit="s"),
        }
    )
    for name in gaps:
        frame[name] = frame[name].mask(generator.random(n_rows) < 0.15)
    return frame


def holds(condition, row):
    """Read a condition as a person would. Return None for a gap that it says nothing about."""
    pattern = r"(.+?) (<=|>|is not|is) (.+?)( or missing| and not missing)?"
    name, verb, operand, ending = re.fullmatch(pattern, condition.replace(" is 0)", "_0)")).groups()
    name = name.replace("_0)", " is 0)")
    value = row["when" if name in DATE_PARTS else name]
    if operand == "missing":
        return pd.isna(value) == (verb == "is")
    if pd.isna(value):
        return ending == " or missing" if ending else {"is": False, "is not": True}.get(verb)
    if verb.startswith("is"):
        levels = ast.literal_eval(operand[3:] if operand.startswith("in {") else f"[{operand}]")
        return (value in levels) == (verb == "is")
    threshold = pd.Timestamp(operand) if name == "when" else float(operand)
    return (DATE_PARTS.get(name, lambda same: same)(value) <= threshold) == (verb == "<=")


def parse(lines, depth=0):
    """Return the two branches at this depth, as (condition, rows, prediction or branches)."""
    found = []
    for _ in range(2):
        condition, _, outcome = lines.pop(0)[4 * depth :].partition(": ")
        if outcome:
            value, count = re.fullmatch(r"(.+); (\d+) rows?", outcome).groups()
            found.append((condition, int(count), float(value.replace(",", ""))))
        else:
            below = parse(lines, depth + 1)
            found.append((condition, below[0][1] + below[1][1], below))
    return found


def follow(branches, row):
    while isinstance(branches, list):
        taken = [branch for branch in branches if holds(branch[0], row)]
        assert len(taken) == 1 or all(holds(branch[0], row) is None for branch in branches)
        branches = (taken or [max(branches, key=lambda branch: branch[1])])[0][2]
    return branches


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("gaps", [(), ("price", "colour", "town", "when")])
def test_the_printed_tree_routes_rows_as_the_model_does(splitter, gaps):
    frame, y = table(0, 50, gaps), np.random.default_rng(0).normal(size=400)
    tree = DecisionTreeRegressor(splitter=splitter, min_samples_leaf=2, random_state=0)
    branches = parse(str(tree.fit(frame, y)).splitlines())
    assert tree.feature_importances_.all()
    for rows in (frame, table(1, 60, frame.columns)):
        read = [follow(branches, row) for row in rows.to_dict("records")]
        assert read == pytest.approx(tree.predict(rows), rel=1e-4)


def test_the_text_of_a_small_tree():
    frame = pd.DataFrame({"age\n": [20.1, 30.2, 40.3, 50.4, 60]})
    tree = DecisionTreeClassifier().fit(frame, ["no", "no", "yes", "yes", "no"])
    assert tree.to_text(max_depth=1).splitlines()[:2] == [
        "'age\\n' <= 35.25: no (100%); 2 rows",
        "'age\\n' > 35.25: yes (67%); 3 rows, in 2 leaves not shown",
    ]
    assert str(DecisionTreeRegressor().fit([[0], [1]], [7, 7])) == "always: 7; 2 rows"
    assert str(DecisionTreeRegressor()) == "DecisionTreeRegressor()"


def test_short_numbers_lie_in_their_ranges():
    low = np.array([-0.3, 0.1234, 1e-40, 1e300, -np.inf, 5, 1 / 3, -7.255])
    high = np.array([0.4, 0.1262, 2e-40, np.inf, 2, 5, np.nextafter(1 / 3, 1), -7.21])
    assert shortest_within(low, high).tolist() == [0, 0.125, 1e-40, 1e300, -np.inf, 5, 1 / 3, -7.23]


def test_a_constructed_column_is_not_taken_for_its_source():
    builder = EncodingBuilder(2)
    builder.outputs.append(builder.add(Step.RATIO, 0, [1]))
    text = condition_text(Question(0, 0, 2.0), True, Schema.of_numbers(2), builder.build())
    assert re.fullmatch(r"x0 .+ x1 > 2", text)
