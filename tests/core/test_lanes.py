"""The vector instructions and the team, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tercet.core import team
from tercet.core.kernel import kernel
from tercet.core.lane_math import exp_of_negative, round_to_integer, to_float
from tercet.core.pool import threads
from tercet.core.random import random_bits
from tercet.core.simd import bits_to_mask, count_ones, load, lowest_one, mask_to_bits, select, store


@kernel
def exercise(values, exponentials, rounded, kept, bits):
    for at in range(0, len(values), 8):
        lanes = load(values, at, 8)
        store(exponentials, at, exp_of_negative(lanes))
        store(rounded, at, to_float(round_to_integer(0.0 - lanes)))
        word = mask_to_bits(lanes > -40.0)
        store(kept, at, select(bits_to_mask(word, 8), lanes, 0.0))
        bits[at // 8, 0], bits[at // 8, 1] = count_ones(word), lowest_one(word | np.uint64(256))


def test_lanes_agree_with_numpy():
    values = -80 * np.random.default_rng(0).random(800)
    exponentials, rounded, kept = np.empty((3, 800))
    bits = np.empty((100, 2), np.int64)
    exercise(values, exponentials, rounded, kept, bits)
    assert_allclose(exponentials, np.exp(values), rtol=1e-14)
    assert_array_equal(rounded, np.round(-values))
    assert_array_equal(kept, np.where(values > -40, values, 0))
    flags = np.c_[values.reshape(100, 8) > -40, np.ones(100, bool)]
    assert_array_equal(bits, np.c_[flags.sum(axis=1) - 1, flags.argmax(axis=1)])


@kernel
def draw(seed, position):
    return random_bits(seed, position)


def test_random_bits_are_the_published_splitmix64_stream():
    drawn = [draw(np.uint64(1234567), np.uint64(position)) for position in (1, 2)]
    assert drawn == [6457827717110365317, 3203168211198807973]


@kernel
def count_steps(counts, n_steps, board, member):
    if member:
        ticket = team.next_ticket(board, np.int64(0))
        while ticket != team.DISMISSED:
            if team.claim(board, member, ticket):
                counts[member] += 1
                team.finish(board, member, ticket)
            ticket = team.next_ticket(board, ticket)
        return True
    is_in_step = True
    for step in range(n_steps):
        ticket = team.post(board)
        for other in range(1, len(board)):
            if team.claim(board, other, ticket):
                counts[other] += 1
                team.finish(board, other, ticket)
        team.wait_until_finished(board, ticket)
        for other in range(1, len(board)):
            is_in_step &= counts[other] == step + 1
    return is_in_step


@pytest.mark.parametrize("n_threads", [1, 4])
def test_each_share_of_each_step_is_done_once_however_many_helpers_turn_up(n_threads):
    counts = np.zeros(4, np.int64)
    with threads(n_threads):
        assert team.run_team(lambda *place: count_steps(counts, 20_000, *place), 4)
    assert counts.tolist() == [0, 20_000, 20_000, 20_000]
