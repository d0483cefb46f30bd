import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scalemil.datasets.needles import make_hypercube_bags, make_rare_witness_bags, make_square_bags
from scalemil.datasets.noisy_digits import make_noisy_digit_bags, window_moments


def test_witnesses_and_no_others_lie_in_the_punctured_cube():
    bags = make_hypercube_bags(400, 30, 4, n_relevant=2)
    relevant, witness = np.vstack(list(bags))[:, :2], bags.instance_column("witness")
    in_cube, in_hole = ((np.abs(relevant - 0.15) <= half).all(axis=1) for half in (0.05, 0.025))
    assert_array_equal(in_cube & ~in_hole, witness)
    assert in_hole.any()
    assert_array_equal(witness.reshape(400, 30).sum(axis=1), bags.labels)


def test_the_square_has_no_hole():
    bags = make_square_bags()
    assert_array_equal(
        (np.abs(np.vstack(list(bags)) - 0.15) <= 0.05).all(axis=1), bags.instance_column("witness")
    )


def test_rare_witnesses_are_shifted():
    bags = make_rare_witness_bags(100, 500, 4, n_clusters=1)
    values, witness = np.vstack(list(bags)), bags.instance_column("witness")
    assert witness.sum() == 50 * 5
    assert np.linalg.norm(values[witness].mean(axis=0) - values[~witness].mean(axis=0)) == pytest.approx(
        5, abs=0.2
    )


def test_moments_against_their_definition():
    image = np.random.default_rng(0).integers(256, size=(3, 60, 60))
    window, (y, x) = image[1, 20:60, 15:45], np.indices((40, 30))
    centre = [np.average(axis, weights=window) for axis in (y, x)]
    moments = [
        (window * (y - a) ** i * (x - b) ** j).sum()
        for a, b in ((0, 0), centre)
        for i in range(3)
        for j in range(3)
    ]
    assert_allclose(window_moments(image)[4, 20:40], [window.mean(), window.std(), *moments], atol=1e-5)


def test_the_darkest_window_shows_the_digit():
    bags = make_noisy_digit_bags(8, p=1, stroke=6)
    assert (bags.n_features, bags.sizes[0], bags.labels.sum()) == (60, 350, 4)
    for at in range(1, 8, 2):
        assert bags[at : at + 1].instance_column("overlap")[bags[at][:, 0].argmin()] > 0.4


@pytest.mark.parametrize("options", [{"n_relevant": 99}, {"low": 0, "high": 1}, {"shell": 0}, {"n_bags": 0}])
def test_impossible_cubes_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make_hypercube_bags(**options)
