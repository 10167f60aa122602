"""Random numbers that are a function of a seed and a position, such as a row number.

They do not depend on the order of the draws, so they are the same on any number of threads.
"""

import numpy as np

from tercet.core.kernel import inlined
from tercet.core.simd import Lanes

# 2^64 over the golden ratio: its multiples spread evenly, so hashes multiply by it too.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def random_bits(seed: np.uint64, position: Lanes) -> Lanes:
    """Return the SplitMix64 stream of Steele, Lea and Flood (2014) at one or many positions."""
    bits = position * GOLDEN + seed
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def random_fraction(seed: np.uint64, position: int) -> float:
    """Return a number that is uniform on [0, 1)."""
    return float(np.int64(random_bits(seed, np.uint64(position)) >> np.uint64(11))) * 2.0**-53
