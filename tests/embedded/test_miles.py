import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.linear_model import ElasticNet

import scalemil as sm
from scalemil.embedded.miles import MILES, MILESEncoder
from tests.planted import planted

TRAIN, Y = planted(90, 3)
TEST, TEST_Y = planted(30, 3, seed=1)


@pytest.mark.parametrize("n_concepts", ["auto", 37])
def test_codes_equal_the_definition(n_concepts):
    encoder = MILESEncoder(n_concepts, gamma=0.1, scale=False).fit(TRAIN)
    assert len(encoder.concepts_) == (sum(map(len, TRAIN)) if n_concepts == "auto" else 37)
    assert_array_equal(encoder.concepts_, [TRAIN[bag][row] for bag, row in encoder.concept_origins_])
    expected = [np.exp(-0.1 * cdist(bag, encoder.concepts_, "sqeuclidean")).max(axis=0) for bag in TEST]
    assert_allclose(encoder.transform(TEST), expected, atol=1e-6)


def test_the_sparse_model_meets_the_conditions_of_the_optimum():
    weights, signs = np.linspace(0.5, 2, 90), np.where(Y == 1, 1, -1)
    model = MILES(C=0.5).fit(TRAIN, signs, weights)
    codes, used = (e.transform(TRAIN).astype(float) for e in (MILESEncoder().fit(TRAIN), model.encoder_))
    slopes = -weights * signs * np.maximum(1 - signs * model.decision_function(TRAIN), 0)

    def spread(matrix):
        return np.sqrt(np.diag(np.atleast_2d(np.cov(matrix.T, aweights=weights, ddof=0))))

    assert abs(slopes.sum()) < 1e-3
    assert np.abs(slopes @ codes / spread(codes)).max() < 1.02
    standard = model.coef_[0] * spread(used)
    assert_allclose(slopes @ used / spread(used), -np.sign(standard) - standard / 100, atol=5e-3)


def test_regression_equals_scikit_learn():
    y = np.array([bag[:, 0].max() for bag in TRAIN], float)
    codes = MILESEncoder(100).fit_transform(TRAIN).astype(float)
    standard = (codes - codes.mean(axis=0)) / codes.std(axis=0)
    peer = ElasticNet(1.01 / (2 * 0.2 * 90), l1_ratio=1 / 1.01, tol=1e-9, max_iter=10**5).fit(
        standard, y / y.std()
    )
    model = MILES(100, C=0.2, task="regression").fit(TRAIN, y)
    assert_allclose(model.predict(TRAIN), y.std() * peer.predict(standard), atol=2e-3)


def test_it_selects_a_few_witnesses_and_shares_add_up():
    model = MILES().fit(TRAIN, Y)
    bag, row = model.concept_origins_[model.coef_[2].argmax()]
    assert (Y[bag], row < 2, len(model.concepts_) < 60) == (2, True, True)
    repeated = [np.repeat(bag, 2, axis=0) for bag in TEST]
    totals = [shares.sum() for shares in model.instance_scores(repeated, label=2)]
    assert_allclose(totals, model.decision_function(TEST)[:, 2] - model.intercept_[2], atol=1e-4)


def test_label_sets():
    assert (MILES().fit(TRAIN, np.eye(3)[Y]).predict(TEST) == np.eye(3)[TEST_Y]).mean() > 0.95


def test_a_model_without_concepts_predicts_the_commoner_class():
    model = MILES(C=1e-9).fit(TRAIN, Y > 0)
    assert (len(model.concepts_), model.predict(TEST).all(), model.instance_scores(TEST)[0].any()) == (
        0,
        True,
        False,
    )


def test_a_full_vocabulary_past_the_budget_is_refused():
    with sm.config(memory="4GB"), pytest.raises(sm.BudgetError, match="bounded vocabulary"):
        MILES("all").fit(np.zeros((46_341, 1, 2)), np.arange(46_341) % 2)
