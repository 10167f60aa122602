from types import SimpleNamespace

import numpy as np
import pytest

from tercet import BayesianNetwork


def random_network(seed, n_variables=7, zeros=0.0, most_states=3):
    """Variables are listed in an order that is not that of the edges."""
    generator = np.random.default_rng(seed)
    sizes = generator.integers(1 + (seed % 3 > 0), most_states + 1, n_variables)
    order, parents, tables = generator.permutation(n_variables), {}, {}
    for rank, child in enumerate(order):
        own = generator.permutation(order[:rank])[: generator.integers(4)]
        table = generator.gamma(0.7, size=sizes[[*own, child]])
        table *= (generator.random(table.shape) >= zeros) | (table == table.max(-1, keepdims=True))
        parents[f"v{child}"] = [f"v{at}" for at in own]
        tables[f"v{child}"] = table / table.sum(axis=-1, keepdims=True)
    states = {f"v{at}": [f"s{state}" for state in range(size)] for at, size in enumerate(sizes)}
    return BayesianNetwork.from_tables(states, parents, tables)


def joint_table(network):
    """Multiply all the tables out, with an axis for each variable."""
    names, operands = network.variables_, []
    for name in names:
        operands += [network.table(name), [names.index(n) for n in (*network.parents(name), name)]]
    return np.einsum(*operands, range(len(names)))


@pytest.fixture(scope="session")
def truth():
    return SimpleNamespace(random_network=random_network, joint_table=joint_table)


@pytest.fixture(scope="session")
def sprinkler():
    return BayesianNetwork.from_tables(
        states={
            "cloudy": ["yes", "no"],
            "sprinkler": ["on", "off"],
            "rain": ["yes", "no"],
            "grass": ["wet", "dry"],
        },
        parents={"sprinkler": ["cloudy"], "rain": ["cloudy"], "grass": ["sprinkler", "rain"]},
        tables={
            "cloudy": [0.5, 0.5],
            "sprinkler": [[0.1, 0.9], [0.5, 0.5]],
            "rain": [[0.8, 0.2], [0.2, 0.8]],
            "grass": [[[0.99, 0.01], [0.9, 0.1]], [[0.9, 0.1], [0, 1]]],
        },
    )
