import math
import multiprocessing
import threading
import time

import numpy as np
import pytest
import threadpoolctl

from tercet import ParameterError
from tercet.core.deadline import deadline, seconds_left, time_is_up
from tercet.core.pool import map_shards, parallel_map, single_threaded_blas, thread_count, threads


def thread_of(_):
    return threading.get_ident()


def test_results_come_in_order_from_several_threads():
    meeting = threading.Barrier(3, timeout=60)
    with threads(3):
        assert parallel_map(lambda item: meeting.wait() * 0 + item**2, range(6)) == [
            0,
            1,
            4,
            9,
            16,
            25,
        ]


def test_a_short_job_runs_inline():
    with threads(4):
        assert set(parallel_map(thread_of, range(50), nanoseconds=1000)) == {threading.get_ident()}


def test_nested_jobs_share_the_limit():
    with threads(4):
        assert parallel_map(lambda _: thread_count(), range(2)) == [2, 2]
        with threads(8):
            assert thread_count() == 4


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2"])
def test_a_senseless_limit_is_refused(n_jobs):
    with pytest.raises(ParameterError, match="n_jobs"), threads(n_jobs):
        pass


def test_shards_cover_the_rows_and_do_not_depend_on_the_threads():
    found = []
    for count in (1, 3):
        with threads(count):
            found.append(map_shards(lambda shard: shard, 100_003, row_nanoseconds=100))
    assert found[0] == found[1]
    assert np.array_equal(np.concatenate([np.r_[shard] for shard in found[0]]), np.arange(100_003))


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_stops_the_running_items_and_starts_no_more(error):
    started, meeting = [], threading.Barrier(2, timeout=60)

    def work(item):
        started.append(item)
        meeting.wait()
        if item == 0:
            raise error
        while not time_is_up():
            time.sleep(0.001)

    with threads(2), pytest.raises(error):
        parallel_map(work, range(10))
    assert sorted(started) == [0, 1]
    assert not time_is_up()


def test_the_nearest_deadline_reaches_every_thread():
    with deadline(500), deadline(900), threads(2):
        assert all(0 < left <= 500 for left in parallel_map(lambda _: seconds_left(), range(4)))
    assert seconds_left() == math.inf


def squares():
    with threads(2):
        return parallel_map(lambda item: item**2, range(4))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_gets_a_pool_of_its_own():
    squares()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(squares).get(120) == [0, 1, 4, 9]


def test_blas_is_held_to_one_thread_and_then_set_free():
    def counts():
        return [
            info["num_threads"]
            for info in threadpoolctl.threadpool_info()
            if info["user_api"] == "blas"
        ]

    with single_threaded_blas():
        pass
    before = counts()
    with single_threaded_blas():
        with single_threaded_blas():
            pass
        assert counts().count(1) >= min(2, len(before))
    assert counts() == before
