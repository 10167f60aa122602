import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tercet
from tercet import ADWIN


def flips(*chances, n_each=5000, seed=0):
    return np.random.default_rng(seed).random(n_each * len(chances)) < np.repeat(chances, n_each)


def test_it_is_quiet_on_a_steady_stream_and_holds_its_moments():
    values = np.random.default_rng(0).random(200_000) + 1e6
    detector = ADWIN()
    assert len(detector.update(values)) == 0
    assert detector.width == len(values)
    assert_allclose([detector.mean, detector.variance], [values.mean(), values.var()], rtol=1e-9)
    assert detector.n_buckets.sum() < 100


@pytest.mark.parametrize("seed", range(5))
def test_each_change_is_found_soon_and_the_window_is_the_latest_values(seed):
    values, detector = flips(0.2, 0.5, 0.1, seed=seed), ADWIN()
    found = detector.update(values)
    assert found[0] in range(5000, 5200)
    assert any(at in range(10_000, 10_200) for at in found)
    assert 4500 < detector.width < 5300
    assert_allclose(detector.mean, values[-detector.width :].mean())


def test_with_a_bucket_for_each_value_it_is_the_bound_tried_at_every_cut():
    values = flips(0.1, 0.8, n_each=150) * 1.0

    def has_changed(window):
        n_old, width = np.arange(5, len(window) - 4), len(window)
        old = np.cumsum(window)[n_old - 1]
        gap = np.abs(old / n_old - (window.sum() - old) / (width - n_old))
        harmonic = 1 / (n_old - 4) + 1 / (width - n_old - 4)
        surprise = np.log(2 * np.log(width) / 0.002) * harmonic
        return np.any(gap > np.sqrt(2 * window.var() * surprise) + 2 / 3 * surprise)

    first = next(at for at in range(10, 300) if has_changed(values[: at + 1]))
    assert ADWIN(clock=1, max_buckets=400).update(values)[0] == first


def test_one_value_at_a_time_and_reloading_change_nothing(tmp_path):
    values, detector = flips(0.2, 0.7, n_each=400), ADWIN()
    found = [at for at, value in enumerate(values[:410]) if len(detector.update(value))]
    tercet.save(detector, tmp_path / "detector")
    found += list(410 + tercet.load(tmp_path / "detector").update(values[410:]))
    assert_array_equal(found, ADWIN().update(values))
    assert found


def test_bad_input_is_refused():
    with pytest.raises(tercet.DataError, match="NaN"):
        ADWIN().update([0.0, np.nan])
    with pytest.raises(tercet.ParameterError, match="delta"):
        ADWIN(delta=2)
