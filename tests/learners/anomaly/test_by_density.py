import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import mixture
from sklearn.metrics import roc_auc_score

from tercet import DensityOutlierDetector, GaussianMixture, KernelDensity, ParameterError, Ridge


def cloud(n_rows, n_columns, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns))


@pytest.mark.parametrize("kind", [GaussianMixture, mixture.GaussianMixture])
def test_one_gaussian_gives_its_log_density(kind):
    X = cloud(400, 3) @ cloud(3, 3)
    model = DensityOutlierDetector(kind(reg_covar=0), contamination=0.05).fit(X)
    expected = stats.multivariate_normal(X.mean(axis=0), np.cov(X.T, bias=True)).logpdf(X)
    assert_allclose(model.score_samples(X), expected)
    assert set(np.flatnonzero(model.predict(X) == -1)) == set(expected.argsort()[:20])


@pytest.mark.parametrize("shape", [(1000, 2), (1000, 40), (4000, 40)], ids=str)
def test_new_rows_are_called_outliers_as_often_as_training_rows(shape):
    model = DensityOutlierDetector(random_state=0).fit(cloud(*shape))
    assert np.mean(model.predict(cloud(*shape)) == -1) == pytest.approx(0.1, abs=0.002)
    assert np.mean(model.predict(cloud(*shape, seed=1)) == -1) == pytest.approx(0.1, abs=0.03)


def test_a_common_row_is_no_outlier():
    X = np.r_[cloud(500, 8), np.full((200, 8), 6.0)]
    assert (DensityOutlierDetector().fit_predict(X)[500:] == 1).all()


def test_rows_of_no_density_are_outliers():
    X = np.r_[cloud(90, 1) / 100, 10 * np.arange(1.0, 11)[:, None]]
    model = DensityOutlierDetector(KernelDensity(kernel="tophat"), contamination=0.01)
    assert model.fit_predict(X).tolist() == [1] * 90 + [-1] * 10


def test_an_estimator_with_no_density_is_refused():
    with pytest.raises(ParameterError, match="score_samples"):
        DensityOutlierDetector(Ridge()).fit(cloud(9, 2))


def test_real_anomalies_are_found(real_data):
    X, y = (np.load(real_data / "anomalies" / "satimage-2.npz")[part] for part in "Xy")
    assert roc_auc_score(y, -DensityOutlierDetector(random_state=0).fit(X).score_samples(X)) > 0.99
