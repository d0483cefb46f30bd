"""What every entry of list_models() promises. Select one model with, for example, -k mifv."""

import pickle
from functools import cache

import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV

import scalemil as sm
from tests.planted import planted

TRAIN, Y = planted()
TEST, TEST_Y = planted(60, seed=1)


@pytest.fixture(params=list(sm.list_models()))
def make(request):
    return sm.list_models()[request.param]


@cache
def fitted(make):
    return make().fit(TRAIN, Y)


def assert_same_scores(model, reference, bags=TEST):
    expected = reference.decision_function(TEST)
    assert_allclose(model.decision_function(bags), expected, atol=5e-3 * np.abs(expected).max())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return sm.Bags.from_arrays(TRAIN, Y).to_zarr(tmp_path_factory.mktemp("contract") / "train.zarr")


def test_learns_a_planted_concept(make):
    model = fitted(make)
    assert is_classifier(model)
    assert model.score(TEST, TEST_Y) >= 0.85
    assert roc_auc_score(TEST_Y, model.decision_function(TEST)) >= 0.93


def test_labels_scores_and_probabilities_agree(make):
    model = fitted(make)
    predicted, shares = model.predict(TEST), model.predict_proba(TEST)
    assert_allclose(shares.sum(axis=1), 1)
    assert_array_equal(model.classes_[shares.argmax(axis=1)], predicted)
    assert_array_equal(model.decision_function(TEST) > 0, predicted == 1)
    assert np.mean((shares[:, 1] - TEST_Y) ** 2) < 0.15


@pytest.mark.parametrize("names", [("0", "1"), (-1, 1), (False, True), ("normal", "cancer")], ids=str)
def test_the_spelling_of_labels_changes_nothing(make, names):
    names = np.array(names)
    model = make().fit(TRAIN, names[Y])
    assert model.predict(TEST).tolist() == names[fitted(make).predict(TEST)].tolist()
    keys = model.key_instances(TEST[1::2])
    assert np.mean([key[0] < 2 for key in keys]) >= 0.8


def test_three_classes(make):
    names = np.array(["none", "ash", "oak"])
    (train, y), (test, test_y) = planted(120, 3), planted(60, 3, seed=1)
    model = make().fit(train, names[y])
    assert model.score(test, names[test_y]) >= 0.8
    assert model.decision_function(test).shape == model.predict_proba(test).shape == (60, 3)
    keys = model.key_instances(test[2::3], label="oak")
    assert np.mean([key[0] < 2 for key in keys]) >= 0.8


def test_units_and_constant_columns_do_not_matter(make):
    def distort(bags):
        factors = np.array([1, 1, 1, 1e4, 1, 1])
        return [np.column_stack([(bag + np.float64(1000)) * factors, np.full(len(bag), 7)]) for bag in bags]

    accuracy = make().fit(distort(TRAIN), Y).score(distort(TEST), TEST_Y)
    assert accuracy >= fitted(make).score(TEST, TEST_Y) - 0.05


@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_narrow_types_equal_their_float32_copy(make, dtype):
    narrow = [(bag * 15 + 100).astype(dtype) for bag in TRAIN]
    wide = [bag.astype(np.float32) for bag in narrow]
    expected = make().fit(wide, Y).decision_function(wide)
    assert_allclose(make().fit(narrow, Y).decision_function(narrow), expected, atol=1e-4)


def test_bad_bags_are_named(make):
    spoiled = [bag.copy() for bag in TRAIN]
    spoiled[5][3, 2] = np.nan
    for call in (lambda: make().fit(spoiled, Y), lambda: fitted(make).predict(spoiled)):
        with pytest.raises(ValueError, match="Bag 5 has NaN in row 3, feature 2"):
            call()
    with pytest.raises(ValueError, match=r"Bag 1 has no instances.*skip_empty"):
        fitted(make).predict([TEST[0], TEST[1][:0]])
    with pytest.raises(ValueError, match=r"6 features.* has 5"):
        fitted(make).predict([TEST[0][:, :5]])
    with pytest.raises(ValueError, match="two classes"):
        make().fit(TRAIN, 0 * Y)
    with pytest.raises(NotFittedError):
        make().predict(TEST)


def test_a_rare_class_is_predicted(make):
    train, y = planted(labels=[0] * 80 + [1] * 10)
    recall = make().fit(train, y).predict(TEST[1::2]).mean()
    assert recall >= 0.3
    weighted = make(class_weight="balanced").fit(train, y)
    assert weighted.predict(TEST[1::2]).mean() >= max(recall - 0.05, 0.6)
    assert weighted.predict(TEST[::2]).mean() <= 0.3


def test_the_same_seed_gives_the_same_model(make):
    with sm.config(workers=1):
        again = make().fit(TRAIN, Y)
    assert_array_equal(again.decision_function(TEST), fitted(make).decision_function(TEST))


def test_a_store_in_small_blocks_gives_the_same_model(make, store):
    with sm.config(block_size=8000, workers=2):
        model = make().fit(store)
    assert_same_scores(model, fitted(make))


def test_a_cluster_gives_the_same_model(make, store, cluster):
    with sm.config(block_size=16000), Client(cluster):
        model = make().fit(store)
        predicted = model.predict(store)
    assert_same_scores(model, fitted(make))
    assert_array_equal(predicted, fitted(make).predict(TRAIN))


def test_a_bag_scores_the_same_alone_and_in_any_order(make, store):
    model = fitted(make)
    together = model.decision_function(TRAIN)
    tolerance = 1e-4 * np.abs(together).max()
    assert_allclose([model.decision_function([bag])[0] for bag in TRAIN[:4]], together[:4], atol=tolerance)
    order = np.random.default_rng(0).integers(len(TRAIN), size=50)
    assert_allclose(model.decision_function(store[order]), together[order], atol=tolerance)


def test_instance_scores_and_key_instances(make, store):
    model = fitted(make)
    bags = [TEST[1][:1], TEST[1][:3], TEST[3]]
    scores, keys = model.instance_scores(bags), model.key_instances(bags, k=8)
    assert [len(item) for item in scores] == [len(bag) for bag in bags]
    for item, key in zip(scores, keys, strict=True):
        assert_array_equal(key, np.argsort(-item, kind="stable")[:8])
    for stored, bag in zip(model.instance_scores(store[[7, 2]]), (TRAIN[7], TRAIN[2]), strict=True):
        assert_allclose(stored, model.instance_scores([bag])[0], rtol=1e-3, atol=1e-4)


def test_saving_pickling_and_cloning(make, tmp_path):
    model = fitted(make)
    sm.save_model(model, tmp_path / "model.smil")
    for copy in (sm.load_model(tmp_path / "model.smil"), pickle.loads(pickle.dumps(model))):
        assert copy.get_params() == clone(model).get_params()
        assert_array_equal(copy.decision_function(TEST), model.decision_function(TEST))
        assert_array_equal(copy.instance_scores(TEST)[1], model.instance_scores(TEST)[1])


def test_grid_search_on_a_store(make, store, monkeypatch):
    monkeypatch.setattr(sm.Bags, "__iter__", lambda self: pytest.fail("the store was read into a list"))
    grid = {"class_weight": [None, "balanced"]}
    search = GridSearchCV(make(), grid, scoring="roc_auc", cv=2, refit=False, error_score="raise")
    assert search.fit(store, store.labels).cv_results_["mean_test_score"].max() > 0.85
