import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import scalemil as sm
from scalemil.bags.block import Block
from scalemil.instance.m3ic import margin_objective
from tests.planted import planted

GROUPS = np.random.default_rng(0).choice([1, 2, 3, 4], 400, p=[0.4, 0.3, 0.2, 0.1])
BAGS = planted(labels=GROUPS, size=6)[0]


@pytest.mark.parametrize("name", ["BAMIC", "M3IC"])
def test_groups_found_in_a_sample_carry_to_all_bags(name):
    model = getattr(sm, name)(4, sample_size=150).fit(BAGS[:300])
    assert adjusted_rand_score(GROUPS, np.append(model.labels_, model.predict(BAGS[300:]))) > 0.9


def test_with_one_medoid_a_bag_joins_the_nearest():
    model = sm.BAMIC(4, n_medoids=1, metric="max", scale=False).fit(BAGS[:100])
    medoids = [BAGS[at] for at in model.medoid_indices_]
    assert_array_equal(model.labels_, sm.pairwise_bag_distances(BAGS[:100], medoids, "max").argmin(axis=1))


def test_each_central_bag_is_in_its_cluster():
    model = sm.BAMIC(4, sample_size=150).fit(BAGS)
    assert_array_equal(model.labels_[model.medoid_indices_], range(4))


def test_m3ic_does_not_put_every_bag_in_one_cluster():
    noise = np.random.default_rng(1).normal(size=(200, 8, 5))
    assert np.bincount(sm.M3IC(3, n_init=2).fit_predict(noise), minlength=3).min() >= 5


def test_the_gradient_of_the_margins_matches_differences():
    random = np.random.default_rng(0)
    block = Block(random.normal(size=(40, 2)).astype(np.float32), np.arange(11) * 4, np.arange(10))
    point = random.normal(size=9) / 2 + np.eye(9)[2]
    values = [
        [margin_objective(block, 0.3, point + sign * step)[0] for sign in (-1, 1)]
        for step in np.eye(9) / 2000
    ]
    assert_allclose(
        margin_objective(block, 0.3, point)[1], 1000 * np.diff(values)[:, 0], rtol=0.01, atol=0.01
    )


@pytest.mark.parametrize("method", ["bamic", "m3ic"])
def test_the_command(method, cli):
    ids = [f"{at:03}" for at in range(120)]
    sm.Bags.from_arrays(BAGS[:120], ids=ids).to_zarr("bags.zarr")
    command = ("cluster", "bags.zarr", "--method", method, "--clusters")
    rows = json.loads(cli(*command, 4, "--save-model", "model.smil", "--json"))["bags"]
    assert [row["bag"] for row in rows] == ids
    assert adjusted_rand_score(GROUPS[:120], [row["cluster"] for row in rows]) > 0.9
    again = json.loads(cli("predict", "model.smil", "bags.zarr", "--json"))["predictions"]
    assert [row["prediction"] for row in again] == [row["cluster"] for row in rows]
    assert "exists" in cli(*command, 4, "--save-model", "model.smil", fails=True)
    assert "120 bags cannot make 121 clusters" in cli(*command, 121, fails=True)
    assert "n_clusters must be" in cli(*command, 0, fails=True)
