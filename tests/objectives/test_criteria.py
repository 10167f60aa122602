import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import mutual_info_score

from tercet import ParameterError
from tercet.objectives import CostMatrix, ErrorRate, GainRatio, Gini, InformationGain

LEFT, RIGHT = np.array([6.0, 2, 0]), np.array([1.0, 3, 4])


def test_gains_match_their_definitions():
    bits = mutual_info_score(None, None, contingency=np.array([LEFT, 2 * RIGHT])) / np.log(2)
    assert InformationGain().gain(LEFT, 2 * RIGHT) == pytest.approx(bits)
    side_bits = scipy.stats.entropy([8, 16], base=2)
    assert GainRatio().gain(LEFT, 2 * RIGHT) == pytest.approx(bits / side_bits)
    assert Gini().gain(LEFT, RIGHT) == pytest.approx((40 + 26) / 128 - 90 / 256)
    assert ErrorRate().gain(LEFT, RIGHT) == pytest.approx((9 - 2 - 4) / 16)


@pytest.mark.parametrize("criterion", [Gini(), InformationGain(), GainRatio(), ErrorRate()])
def test_an_empty_side_gains_nothing_and_candidates_broadcast(criterion):
    gains = criterion.gain(np.array([LEFT, 0 * LEFT]), RIGHT)
    assert gains == pytest.approx([float(criterion.gain(LEFT, RIGHT)), 0])


def test_costs_are_a_table_or_a_cost_matrix():
    assert ErrorRate([[0, 1], [5, 0]]) == ErrorRate(CostMatrix([[0, 1], [5, 0]]))
    with pytest.raises(ParameterError, match="2 classes"):
        ErrorRate([[0, 1], [5, 0]]).impurity(LEFT)
