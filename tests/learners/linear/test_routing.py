import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn.model_selection import GroupKFold, cross_validate

import tercet

X = np.random.default_rng(0).normal(size=(60, 3))
GROUPS, Y = np.arange(60) // 5, X @ [1, 2, 0]


@pytest.mark.parametrize("kind", [tercet.RidgeCV, tercet.LassoCV])
def test_groups_are_routed_to_the_inner_splitter(kind):
    options = {"cv": GroupKFold(2), "return_estimator": True, "return_indices": True}
    with sklearn.config_context(enable_metadata_routing=True):
        done = cross_validate(kind(cv=GroupKFold(3)), X, Y, params={"groups": GROUPS}, **options)
    rows = done["indices"]["train"][0]
    direct = kind(cv=GroupKFold(3)).fit(X[rows], Y[rows], groups=GROUPS[rows])
    np.testing.assert_array_equal(done["estimator"][0].coef_, direct.coef_)


def test_sparse_results_follow_the_setting():
    model = tercet.Lasso(0.1).fit(X, Y)
    assert isinstance(model.sparse_coef_, sparse.csr_matrix)
    with sklearn.config_context(sparse_interface="sparray"):
        assert isinstance(model.sparse_coef_, sparse.csr_array)
