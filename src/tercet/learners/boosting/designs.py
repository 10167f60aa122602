"""A table's blocks as the numbers and small category codes that trees split."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tercet.core.arrays import Mask, Matrix
from tercet.core.sharded import Sharded
from tercet.learners.blocks import Block, Blocks
from tercet.learners.boosting.subsets import changed, only_block
from tercet.tables.construction import encode_with_pairs
from tercet.tables.encoding import Encoding
from tercet.tables.features import encode_for_trees
from tercet.tables.schema import Schema, Values
from tercet.tables.summed_features import encode_shards


def learn_design(blocks: Blocks, adds_pairs: bool, seed: int) -> tuple[Encoding, Blocks, Mask]:
    """Return an encoding, the training rows' design, and which of its columns are categories."""
    if block := only_block(blocks):
        encode = encode_with_pairs if adds_pairs else encode_for_trees
        whole = encode(block.values, block.target, seed)
        design = Values(Schema.of_numbers(whole.design.shape[1]), whole.design)
        return whole.encoding, Blocks.of(design, block.target), whole.is_categorical
    shards: Sharded[Any] = blocks.shards
    found = encode_shards(shards, blocks.schema, seed)
    return found.encoding, _designs(blocks, found.encoding, found.design), found.is_categorical


def encoded(blocks: Blocks, encoding: Encoding) -> Blocks:
    """Return the design of rows that the encoding was not learned from."""
    return _designs(blocks, encoding, partial(_of_new_rows, encoding))


def _of_new_rows(encoding: Encoding, block: Block) -> Matrix:
    return encoding(block.values.matrix)


def _designs(blocks: Blocks, encoding: Encoding, design: Callable[[Block], Matrix]) -> Blocks:
    schema = Schema.of_numbers(len(encoding.outputs))
    return replace(changed(blocks, _with_design, design, schema), schema=schema)


def _with_design(block: Block, design: Callable[[Block], Matrix], schema: Schema) -> Block:
    return replace(block, values=Values(schema, design(block)))
