"""Questions to a network, against enumeration and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tercet
from tercet import BayesianNetwork, DataError, ParameterError


def conditioned(joint, codes):
    for axis, code in codes.items():
        is_kept = np.arange(joint.shape[axis]) == code
        joint = joint * is_kept.reshape([-1 if at == axis else 1 for at in range(joint.ndim)])
    return joint


def case(truth, seed, zeros=0.0):
    network, generator = truth.random_network(seed, zeros=zeros), np.random.default_rng(seed)
    joint = truth.joint_table(network)
    seen = generator.permutation(joint.ndim)[: generator.integers(4)].tolist()
    codes = {at: int(generator.integers(joint.shape[at])) for at in seen}
    return network, {f"v{at}": f"s{code}" for at, code in codes.items()}, conditioned(joint, codes)


@pytest.mark.parametrize("seed", range(60))
def test_exact_answers_equal_enumeration(truth, seed):
    network, evidence, joint = case(truth, seed, zeros=0.4 * (seed % 2))
    if not joint.any():
        with pytest.raises(DataError, match="impossible"):
            network.query("v0", evidence)
        return
    posterior, axes = joint / joint.sum(), range(joint.ndim)
    asked = np.random.default_rng(seed).permutation(joint.ndim)[-1 - seed % 3 :].tolist()
    answer = network.query([f"v{at}" for at in asked], evidence)
    assert answer.is_exact
    assert_allclose(answer.probabilities, np.einsum(posterior, axes, asked), atol=1e-13)
    for at, found in enumerate(network.marginals(evidence).values()):
        assert_allclose(found.probabilities, np.einsum(posterior, axes, [at]), atol=1e-13)
    best = network.most_probable(evidence)
    assert_allclose([joint[tuple(best.codes)], np.exp(best.log_score)], joint.max())
    row = np.array([[evidence.get(name) for name in network.variables_]], object)
    assert_allclose(np.exp(network.score_samples(row)), joint.sum())


@pytest.mark.parametrize("method", ["auto", "sampling", "gibbs"])
@pytest.mark.parametrize("seed", [1, 2, 5])
def test_sampled_answers_and_draws_come_near(truth, seed, method):
    network, evidence, joint = case(truth, seed)
    expected = np.einsum(joint / joint.sum(), range(joint.ndim), [3, 1])
    answer = network.query(["v3", "v1"], evidence, method=method, max_megabytes=0)
    assert answer.method == ("Gibbs sampling" if method == "gibbs" else "likelihood weighting")
    assert ("junction tree would need" in answer.note) == (method == "auto")
    assert_allclose(answer.probabilities, expected, atol=0.03)
    each = network.marginals(evidence, method=method, max_megabytes=0)
    assert_allclose(each["v3"].probabilities, expected.sum(axis=1), atol=0.03)
    rows = network.sample(20_000, evidence, random_state=0, method=method)
    assert all((rows[name] == state).all() for name, state in evidence.items())
    for (first, second), chance in zip(answer, expected.ravel(), strict=True):
        share = ((rows["v3"] == first) & (rows["v1"] == second)).mean()
        assert share == pytest.approx(chance, abs=0.02)


def test_an_answer_reads_as_a_dict(sprinkler):
    answer = sprinkler.query("rain", evidence={"grass": "wet"})
    assert dict(answer) == pytest.approx({"yes": 0.4581 / 0.6471, "no": 0.189 / 0.6471})
    assert sprinkler.query(["rain", "cloudy"])["yes", "no"] == pytest.approx(0.1)
    assert sprinkler.query("RAIN", {"Grass": "WET", "cloudy": None}) == answer
    assert "maybe" not in answer
    best = {"cloudy": "yes", "sprinkler": "off", "rain": "yes", "grass": "wet"}
    assert sprinkler.most_probable({"grass": "wet"}) == best
    assert sprinkler.most_probable({"grass": "wet"}, method="loopy") == best


def test_thousands_of_observations_neither_underflow_nor_forget():
    names, table = [f"x{at}" for at in range(2001)], [[0.9, 0.1], [0.1, 0.9]]
    network = BayesianNetwork.from_tables(
        dict.fromkeys(["cause", *names], "ab"),
        {name: ["cause"] for name in names},
        {"cause": [0.5, 0.5], **dict.fromkeys(names, table)},
    )
    evidence = {name: "ab"[at >= 1000] for at, name in enumerate(names)}
    assert network.query("cause", evidence)["b"] == pytest.approx(0.9, abs=1e-9)
    assert network.marginals()["x7"]["a"] == pytest.approx(0.5)


def test_a_tree_too_large_is_seen_before_it_is_made():
    side, generator = 45, np.random.default_rng(0)
    parents = {
        f"{row},{column}": [f"{row - 1},{column}"] * (row > 0)
        + [f"{row},{column - 1}"] * (column > 0)
        for row in range(side)
        for column in range(side)
    }
    tables = {name: generator.dirichlet([2, 2], [2] * len(own)) for name, own in parents.items()}
    network = BayesianNetwork.from_tables(dict.fromkeys(parents, "01"), parents, tables)
    near = network.query("3,3", {"5,5": "1"})
    far = network.query("3,3", {"5,5": "1", "44,44": "0"}, n_samples=4000)
    assert (near.method, far.method) == ("junction tree", "likelihood weighting")
    assert far["1"] == pytest.approx(near["1"], abs=0.05)
    with pytest.raises(DataError, match="junction tree would need"):
        network.query("44,44", method="exact")


def test_unlikely_evidence_goes_to_gibbs_sampling():
    names = [f"x{at}" for at in range(12)]
    parents = {f"seen {name}": [name] for name in names}
    tables = dict.fromkeys(names, (0.01, 0.99)) | dict.fromkeys(
        parents, ((0.99, 0.01), (0.01, 0.99))
    )
    network = BayesianNetwork.from_tables(dict.fromkeys(tables, "ab"), parents, tables)
    answer = network.query("x0", dict.fromkeys(parents, "a"), method="sampling")
    assert answer.method == "Gibbs sampling"
    assert answer["a"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("rian",), {}, "no variable 'rian'. Did you mean 'rain'"),
        (
            ("rain", {"grass": "damp"}),
            {},
            "'grass' has no state 'damp'. Its states are 'wet', 'dry'",
        ),
        (("rain", {"gras": "wet"}), {}, "no variable 'gras'"),
        (("rain", ["wet"]), {}, "evidence must be a dict"),
        ((["rain", "rain"],), {}, "distinct variables"),
        (("rain",), {"method": "exakt"}, "Did you mean 'exact'"),
        (("rain",), {"n_samples": 0}, "n_samples must be"),
        ((["rain", "grass"],), {"method": "loopy"}, "cannot give a joint"),
    ],
)
def test_faults_are_named(sprinkler, arguments, options, message):
    with pytest.raises((DataError, ParameterError), match=message):
        sprinkler.query(*arguments, **options)


@pytest.mark.parametrize("method", ["auto", "sampling", "gibbs", "loopy"])
def test_impossible_evidence_is_named(sprinkler, method):
    evidence = {"sprinkler": "off", "rain": "no", "grass": "wet"}
    with pytest.raises(DataError, match=r"impossible.*: sprinkler=off, rain=no, grass=wet\."):
        sprinkler.query("cloudy", evidence, method=method)


def test_only_the_impossible_part_of_the_evidence_is_named(sprinkler):
    evidence = {"cloudy": "yes", "sprinkler": "off", "rain": "no", "grass": "wet"}
    for ask in (
        sprinkler.marginals,
        sprinkler.most_probable,
        lambda given: sprinkler.sample(1, given),
    ):
        with pytest.raises(DataError, match=r"0\): sprinkler=off, rain=no, grass=wet\.$"):
            ask(evidence)


@pytest.mark.parametrize("name", ["asia", "child", "insurance", "alarm", "hepar2", "andes"])
def test_the_public_networks_obey_the_rules_of_probability(real_data, name, tmp_path):
    network = BayesianNetwork.read_bif(real_data / "bayesnets" / f"{name}.bif")
    network.write_bif(tmp_path / "again.bif")
    rows = network.sample(20_000, random_state=0)
    *seen, asked = np.random.default_rng(0).permutation(network.variables_)[:4].tolist()
    evidence = rows.select(seen).row(0, named=True)
    answer, joint = network.query(asked, evidence), network.query([asked, *seen])
    part = np.array([joint[(state, *evidence.values())] for state in answer])
    assert_allclose(answer.probabilities, part / part.sum(), atol=1e-12)
    assert_allclose(network.marginals(evidence)[asked].probabilities, part / part.sum(), atol=1e-6)
    again = tercet.query(tmp_path / "again.bif", asked, given=evidence)
    assert_allclose(again.probabilities, answer.probabilities, atol=1e-13)
    for variable, marginal in network.marginals().items():
        shares = [(rows[variable] == state).mean() for state in marginal]
        assert_allclose(shares, marginal.probabilities, atol=0.016)
