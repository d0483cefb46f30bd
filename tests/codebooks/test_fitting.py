import numpy as np
import pytest
from numpy.testing import assert_allclose

import scalemil as sm

CENTRES = np.array([[0, 0], [10, 0], [0, 30]])
SPREADS = np.array([[1, 3], [2, 2], [1, 4]])
WEIGHTS = np.array([0.5, 0.3, 0.2])


@pytest.fixture(scope="module")
def sorted_by_component():
    random = np.random.default_rng(0)
    component = np.sort(random.choice(3, 60_000, p=WEIGHTS))
    return sm.Bags.from_arrays(np.split(random.normal(CENTRES[component], SPREADS[component]) + 1000, 600))


def test_the_mixture_finds_planted_components_anywhere_in_the_source(sorted_by_component):
    fits = [sm.FisherEncoder(3, sample_size=5000, random_state=s).fit(sorted_by_component) for s in range(3)]
    # k-means has local optima, so the test takes the tightest of three.
    encoder = min(fits, key=lambda fit: fit.weights_ @ np.log(fit.variances_).sum(axis=1))
    order = np.argsort(-encoder.weights_)
    assert_allclose(encoder.weights_[order], WEIGHTS, atol=0.03)
    assert_allclose(encoder.means_[order] - 1000, CENTRES, atol=0.4)
    floor = 0.01 * np.concatenate(list(sorted_by_component)).var(axis=0)
    assert_allclose(encoder.variances_[order], SPREADS**2 + floor, rtol=0.2)


@pytest.mark.parametrize("make", [sm.FisherEncoder, sm.VLADEncoder])
def test_refining_uses_every_instance(sorted_by_component, make):
    def error(refine):
        with sm.config(block_size="100kB"):
            means = make(3, sample_size=60, refine=refine).fit(sorted_by_component).means_ - 1000
        return np.abs(means[:, None] - CENTRES).sum(axis=2).min(axis=0).max()

    assert error(refine=4) < 0.15 < error(refine=0)


def test_fewer_distinct_instances_than_components():
    bags = [np.eye(3)[[0, 0, 1, 2]] + 5] * 20
    encoder = sm.VLADEncoder(8, sample_size=1000).fit(bags)
    assert_allclose(np.unique(encoder.means_.round(1), axis=0), np.eye(3)[::-1] + 5)
    assert encoder.n_components_ == 3
