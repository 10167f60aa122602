import logging
import os
import signal

import numpy as np
import pytest
from distributed import get_task_stream

import tercet
from tercet.core.crew import Crew, working_with
from tercet.workflow.bench import Bench

MODELS = "boosting,linear,neural"


@pytest.fixture(scope="module")
def table(customers):
    return customers(300).drop("spend")


@pytest.fixture(scope="module")
def alone(table):
    return tercet.train(table, "churned", models=MODELS, folds=3)


def expect_same(model, other, table):
    np.testing.assert_array_equal(model.predict_proba(table), other.predict_proba(table))
    trials = [[(each.name, each.score) for each in m.heads[0].trials] for m in (model, other)]
    assert trials[0] == trials[1]


def test_workers_share_the_fits_and_give_the_same_model(client, table, alone, monkeypatch):
    sent, pack = [], Bench.__reduce__
    monkeypatch.setattr(Bench, "__reduce__", lambda bench: sent.append(bench) or pack(bench))
    with get_task_stream(client) as tasks:
        spread = tercet.train(table, "churned", models=MODELS, folds=3, cluster=client)
    expect_same(spread, alone, table)
    assert len({task["worker"] for task in tasks.data if task["key"].startswith("fit-")}) == 2
    assert len(sent) == 1


@pytest.mark.parametrize("n_killed", [1, 2])
def test_workers_that_die_in_a_search_cost_only_time(client, table, alone, caplog, n_killed):
    pids = list(client.run(os.getpid).values())[:n_killed]

    def kill_at_the_network(record):
        while record.getMessage() == "Trying network" and pids:
            os.kill(pids.pop(), signal.SIGKILL)
        return True

    caplog.set_level(logging.INFO, "tercet")
    caplog.handler.addFilter(kill_at_the_network)
    try:
        spread = tercet.train(table, "churned", models=MODELS, folds=3, cluster=client)
    finally:
        caplog.handler.removeFilter(kill_at_the_network)
    assert not pids
    expect_same(spread, alone, table)


def test_under_a_deadline_spare_workers_try_other_candidates_at_once(table):
    places = set()

    class Large(Crew):
        def size(self):
            return 9

        def map(self, function, data, jobs, place=None):
            places.add(place)
            return super().map(function, data, jobs)

    with working_with(Large()):
        tercet.train(table, "churned", models="linear,bayes,tree,forest", folds=3, time=600)
    assert {0, 3, 6} <= places
