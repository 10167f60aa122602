"""Each candidate is fitted once on the shards, and scored on validation rows."""

import contextvars
import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from tercet.core.arrays import Indices, Vector
from tercet.core.deadline import clock, deadline, seconds_left, time_is_up
from tercet.learners.blocks import Block, Blocks
from tercet.model.blend import Member
from tercet.tables.encoding import Encoding, EncodingBuilder
from tercet.tables.features import Target
from tercet.tables.schema import Schema, Values
from tercet.tables.summed_features import TURN_STARTS, EncodedShards, encode_shards
from tercet.workflow.candidates import Candidate
from tercet.workflow.examples import Examples
from tercet.workflow.footprint import Footprint, footprint_of
from tercet.workflow.goal import Goal
from tercet.workflow.journal import Attempt
from tercet.workflow.quiet import allowing_short_fits
from tercet.workflow.sharded.census import Counted
from tercet.workflow.sharded.portfolio import Portfolio
from tercet.workflow.sharded.rows import TRAIN, VALIDATION, Rows

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Entrants:
    """One target's rows. `sample` is of the training rows, and `order` is theirs."""

    goal: Goal
    at: int  # among the targets
    table: Counted
    sample: Examples
    order: Vector


class Contest:
    """After `run`, it has all that `choose` asks of a search. `held_out` is a validation sample."""

    folds = (VALIDATION,)

    def __init__(self, entrants: Entrants, held_out: Examples, limits: Footprint) -> None:
        self._entrants, self._goal = entrants, entrants.goal
        self.held_out, self.is_interrupted = held_out, False
        self.candidates: dict[str, Candidate] = {}
        self.attempts: dict[str, Attempt] = {}
        shape = entrants.table.n_rows(TRAIN), len(held_out.names), held_out.target.n_outputs
        self._portfolio = Portfolio(entrants.goal, *shape, limits)

    @property
    def finished(self) -> list[Attempt]:
        return list(self.attempts.values())

    def refit_excess(self, names: Iterable[str], limits: Footprint) -> float:
        return footprint_of(self.attempts[name].members[0] for name in names).excess(limits)

    def run(self) -> None:
        """The first Ctrl-C ends the fit in hand with what it has, and starts no other."""
        with deadline() as scope:
            thread = ThreadPoolExecutor(1)
            running = thread.submit(contextvars.copy_context().run, self._try_all)
            thread.shutdown(wait=False)
            try:
                while not running.done():
                    wait([running], 0.1)
            except KeyboardInterrupt:
                self.is_interrupted = True
                scope.cancel()
                logger.info("Stopping, to test the best model so far", extra={"stays": True})
            running.result()

    def _try_all(self) -> None:
        for candidate, share in self._portfolio.candidates(lambda: self.finished[-1].fit_seconds):
            if self.attempts and time_is_up():
                return
            logger.info("Trying %s", candidate.name)
            with deadline(seconds_left() * share), allowing_short_fits():
                self.attempts[candidate.name] = self._attempt(candidate)
            self.candidates[candidate.name] = candidate

    def _attempt(self, candidate: Candidate) -> Attempt:
        started, estimator = clock.now(), clone(candidate.estimator)
        y = self._entrants.sample.target.y
        offset, scale, seed = 0.0, 1.0, self._goal.settings.seed
        if candidate.target_scale == "standard":
            offset, scale = float(y.mean()), float(y.std()) or 1.0
        blocks, gains = self._blocks(TRAIN, offset, scale), np.zeros(0)
        if candidate.rounds:
            estimator.random_state = seed
            estimator.fit(blocks, None, X_val=self._blocks(VALIDATION, offset, scale))
            encoding = estimator.encoding_ or _unchanged(blocks.schema)
            gains = estimator.feature_importances_
        else:
            encoding = self._fit_linear(estimator, blocks)
        parts = candidate.name, encoding, estimator.representation_, estimator.link_
        member, fitted = Member(*parts, 1.0, offset, scale), clock.now()
        scores = member.scores(self._goal.link, self.held_out.values)
        return Attempt(
            name=candidate.name,
            parameters={},
            members=(member,),
            scores=scores,
            n_folds=1,
            fit_seconds=fitted - started,
            predict_seconds=(clock.now() - fitted) / len(scores),
            fit_work=0.0,
            work=0.0,
            importances=dict(zip(self.held_out.names, gains.tolist(), strict=False)),
        )

    def _fit_linear(self, estimator: Any, blocks: Blocks) -> Encoding:
        encoded = encode_shards(blocks.shards, blocks.schema, 0, standardizes=True)
        schema, sample = Schema.of_numbers(len(encoded.encoding.outputs)), self._entrants.sample
        has_all_classes = len(np.unique(sample.target.y)) >= blocks.n_classes
        if hasattr(estimator, "warm_start") and has_all_classes and len(sample) < blocks.n_rows:
            # Starting from the sample's answer saves most of the passes over the shards.
            design = encoded.encoding(sample.values.matrix)
            estimator.set_params(warm_start=True).fit(
                design, sample.target.y, sample.target.weights
            )
        designs = blocks.shards.view(_design, encoded, schema)
        estimator.fit(replace(blocks, shards=designs, schema=schema), None)
        return encoded.encoding

    def _blocks(self, part: int, offset: float, scale: float) -> Blocks:
        entrants, (shards, sizes) = self._entrants, self._entrants.table.part(part)
        absent = np.flatnonzero((entrants.table.census.classes[entrants.at] == 0) & (part == TRAIN))
        starts = np.quantile(entrants.order, TURN_STARTS, method="lower")
        n_classes = entrants.sample.target.n_classes
        blocks = shards.view(_BlockMaker(entrants.at, n_classes, offset, scale, starts, absent))
        sizes = [size + len(absent) for size in sizes]
        return Blocks(blocks, self.held_out.values.schema, sizes, n_classes)


@dataclass(frozen=True, eq=False)
class _BlockMaker:
    """A class that is `absent` from training gets rows of almost no weight, to be scored too."""

    at: int
    n_classes: int
    offset: float
    scale: float
    turn_starts: Vector
    absent: Indices

    def __call__(self, rows: Rows) -> Block:
        y, weights = (rows.ys[:, self.at] - self.offset) / self.scale, rows.weights
        if count := len(self.absent):
            weights = np.append(np.ones(len(y)) if weights is None else weights, [1e-3] * count)
            rows = rows[np.append(np.arange(len(y)), np.zeros(count, np.int64))]
            y = np.append(y, self.absent)
        turns = np.searchsorted(self.turn_starts, rows.order)
        return Block(rows.values, Target(y, self.n_classes, weights, turns), rows.first_row)


def _design(block: Block, encoded: EncodedShards, schema: Schema) -> Block:
    return replace(block, values=Values(schema, encoded.design(block)))


def _unchanged(schema: Schema) -> Encoding:
    builder = EncodingBuilder(len(schema.columns))
    builder.outputs += range(len(schema.columns))
    return builder.build()
