import operator

import numpy as np
import pytest
from distributed import Client

from tercet.cluster.shards import OnWorkers


@pytest.mark.parametrize("is_direct", [True, False])
def test_calls_reach_the_workers_directly_or_through_the_scheduler(client, monkeypatch, is_direct):
    monkeypatch.setattr(client, "direct_to_workers", is_direct)
    with OnWorkers(client, range(8)).hold(np.array) as held:
        held.map(operator.imul, 2)
        assert sorted(np.concatenate(held.map(np.copy))) == list(range(0, 16, 2))


def test_workers_in_this_process_keep_their_arrays_to_themselves(monkeypatch):
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        Client(processes=False, n_workers=1, set_as_default=False, **quiet) as client,
        OnWorkers(client, range(4)).hold(np.array) as held,
    ):
        before = held.sum(np.asarray)
        held.map(operator.iadd, 1)
        assert before.tolist() == [0, 1, 2, 3]
