"""Threads that share steps of a few microseconds, without leaving their kernel.

The pool takes 50 microseconds to wake a thread, which is longer than most steps of growing a
tree. So the members of a team stay inside one kernel and meet at a board of counters. The leader
posts a step. Each helper claims its own share of it, and the leader takes every share that nobody
has claimed. A helper that is late, or that has lost its core to another program, therefore holds
nobody up: the team slows to the pace of one thread, where a barrier would stall.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba import types

from tercet.core.arrays import Indices, aligned_zeros
from tercet.core.kernel import inlined
from tercet.core.pool import Result, parallel_map
from tercet.core.simd import call_llvm, element_address, instruction

# Row 0 holds the ticket of the latest step. Row m holds the tickets that member m's share was last
# claimed and finished for. A row is two cache lines, because processors fetch them in pairs.
Board: TypeAlias = Indices
_ROW = 16
_CLAIMED, _FINISHED = 0, 1
DISMISSED = -1

_SPINS_BEFORE_YIELDING = 20_000

if sys.platform == "win32":
    _yield_function = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_function = ctypes.CDLL(None).sched_yield
llvmlite.binding.add_symbol("tercet_yield", ctypes.cast(_yield_function, ctypes.c_void_p).value)


def run_team(member_work: Callable[[Board, int], Result], size: int) -> Result:
    """Call `member_work(board, member)` for each member, and return the leader's (member 0)."""
    board = aligned_zeros((size, _ROW), np.int64)

    def take_part(member: int) -> Result:
        try:
            return member_work(board, member)
        finally:
            if member == 0:
                board[0, 0] = DISMISSED

    return parallel_map(take_part, range(size))[0]


@instruction
def _read(_: Any, board: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, counters: Any, at: Any) -> Any:
        address = element_address(context, builder, board, counters, at)
        return builder.load_atomic(address, "acquire", 8)

    return types.int64, emit


@instruction
def _write(_: Any, board: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, counters: Any, at: Any, new: Any) -> None:
        address = element_address(context, builder, board, counters, at)
        builder.store_atomic(new, address, "release", 8)

    return types.void, emit


@instruction
def _raise_to(_: Any, board: Any, index: Any, value: Any) -> Any:
    """Set a counter to the larger of itself and `value`, and return what it was."""

    def emit(context: Any, builder: Any, counters: Any, at: Any, new: Any) -> Any:
        address = element_address(context, builder, board, counters, at)
        return builder.atomic_rmw("max", address, new, "acq_rel")

    return types.int64, emit


@instruction
def _yield_core(_: Any) -> Any:
    return types.int32, lambda _, builder: call_llvm(builder, "tercet_yield", ir.IntType(32))


@inlined
def _wait_for_change(board: Board, index: int, old: int) -> int:
    spins = 0
    while True:
        new: int = _read(board, index)
        if new != old:
            return new
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            _yield_core()


@inlined
def post(board: Board) -> int:
    """Leader: open a step, and return its ticket. Members see all that was written before."""
    ticket: int = board[0, 0] + 1
    _write(board, 0, ticket)
    return ticket


@inlined
def next_ticket(board: Board, last_ticket: int) -> int:
    """Helper: wait for a step newer than `last_ticket`, and return its ticket or DISMISSED."""
    return _wait_for_change(board, 0, last_ticket)


@inlined
def claim(board: Board, member: int, ticket: int) -> bool:
    """Take a member's share of a step, unless another thread has it."""
    index = member * _ROW + _CLAIMED
    return bool(_read(board, index) < ticket and _raise_to(board, index, ticket) < ticket)


@inlined
def finish(board: Board, member: int, ticket: int) -> None:
    _write(board, member * _ROW + _FINISHED, ticket)


@inlined
def wait_until_finished(board: Board, ticket: int) -> None:
    """Leader: wait for the shares that helpers are working on."""
    for member in range(1, len(board)):
        _wait_for_change(board, member * _ROW + _FINISHED, ticket - 1)
