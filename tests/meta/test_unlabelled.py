"""Semi-supervised and active learning."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.svm import SVC

import scalemil as sm
from scalemil.meta.missl import propagate
from tests.planted import planted

BAGS, Y = planted(60)
PARTLY = np.where(np.arange(60) < 20, Y, np.nan)


@pytest.mark.parametrize(("semi", "alone"), [("MISSL", "MIFV"), ("MissSVM", "MissSVM")])
def test_unlabelled_bags_help(semi, alone):
    gains = []
    for seed in (100, 101, 102):
        bags = sm.make_bags(2000, 12, 32, random_state=seed).load()
        partly, test = np.where(np.arange(1200) < 60, bags.labels[:1200], np.nan), bags[1200:]
        model = getattr(sm, semi)().fit(bags[:1200], partly)
        gains.append(model.score(test) - getattr(sm, alone)().fit(bags[:60]).score(test))
    assert np.mean(gains) > 0.01


@pytest.mark.parametrize("name", ["MISSL", "MissSVM"])
def test_balanced_labels_do_not_impose_their_shares_on_the_pool(name):
    bags, y = planted(labels=[0, 1] * 20 + [0] * 180 + [1] * 20, seed=4)
    model = getattr(sm, name)().fit(bags, np.where(np.arange(240) < 40, y, np.nan))
    assert model.score(bags[40:], y[40:]) > 0.95


def test_propagation_solves_its_linear_system():
    random = np.random.default_rng(0)
    neighbors = (np.arange(12)[:, None] + [1, 5]) % 12
    guesses, labelled, links = random.random((12, 3)), np.arange(12) < 3, np.zeros((12, 12))
    links[np.arange(12)[:, None], neighbors] = 1
    trust = np.where(labelled, 0, 0.8)[:, None]
    expected = np.linalg.solve(np.eye(12) - trust * (links + links.T) / 4, (1 - trust) * guesses)
    assert_allclose(propagate(neighbors, guesses, labelled), expected, atol=1e-5)


def test_missl_with_every_label_is_its_estimator():
    expected = sm.MISVM().fit(BAGS, Y).decision_function(BAGS)
    assert_allclose(sm.MISSL(sm.MISVM()).fit(BAGS, Y).decision_function(BAGS), expected, atol=1e-6)


def test_missl_on_a_sample_of_the_bags_with_another_estimator():
    assert sm.MISSL(sm.MISVM(cv=None), sample_size=15).fit(BAGS, PARTLY).score(BAGS, Y) > 0.9
    with pytest.raises(sm.InputError, match="estimator must be a scalemil classifier"):
        sm.MISSL(SVC()).fit(BAGS, PARTLY)


def test_misssvm_takes_instance_labels_beside_unlabelled_bags():
    y, known = PARTLY[::-1], [None] * 60
    known[58] = (np.arange(len(BAGS[1])) < 2).astype(int)
    assert (
        sm.MissSVM(kernel="rbf", n_landmarks=64).fit(BAGS[::-1], y, instance_labels=known).score(BAGS, Y)
        > 0.85
    )
    known[0] = np.zeros(len(BAGS[59]))
    with pytest.raises(sm.InputError, match="Bag 0 has instance labels but no label"):
        sm.MissSVM().fit(BAGS[::-1], y, instance_labels=known)


def test_unlabelled_bags_are_ranked_by_uncertainty():
    model = sm.MIFV().fit(BAGS[:20], Y[:20])
    found = sm.rank_bags(model, BAGS, PARTLY, n=None)
    assert_array_equal(found.bags, 20 + np.argsort(np.abs(model.decision_function(BAGS[20:]))))
    assert_allclose(found.scores, 2 * model.predict_proba(BAGS)[found.bags].min(axis=1), atol=1e-5)
    assert len(sm.rank_bags(model, BAGS, n=100).bags) == 60
    assert not len(sm.rank_bags(model, BAGS, Y).bags)


def test_instances_are_ranked_by_uncertainty_times_influence():
    def pooled(chances):
        return softmax(2.5 * chances) @ chances

    model, expected = sm.MISVM().fit(BAGS, Y), {}
    for at in np.flatnonzero(Y):
        chances = expit(model.instance_scores([BAGS[at]])[0])
        for place, step in enumerate(1e-6 * np.eye(len(chances))):
            influence = abs(pooled(chances + step) - pooled(chances)) / 1e-6
            expected[at, place] = 4 * chances[place] * (1 - chances[place]) * influence
    with sm.config(block_size=4000):
        found = sm.rank_instances(model, BAGS, Y, n=12)
    pairs = list(zip(found.bags, found.instances, strict=True))
    assert pairs == sorted(expected, key=expected.get, reverse=True)[:12]
    assert_allclose(found.scores, [expected[pair] for pair in pairs], rtol=1e-3)

    known = [None] * 60
    known[pairs[0][0]] = np.where(np.arange(len(BAGS[pairs[0][0]])) == pairs[0][1], 0, -1)
    rest = sm.rank_instances(model, BAGS, Y, n=11, instance_labels=known)
    assert list(zip(rest.bags, rest.instances, strict=True)) == pairs[1:]


def test_only_classes_with_witnesses_are_asked_about():
    bags, y = planted(90, 3)
    assert set(y[sm.rank_instances(sm.MISVM().fit(bags, y), bags, y, n=None).bags]) == {1, 2}


def test_unsuitable_models_are_refused():
    with pytest.raises(sm.InputError, match="needs a classifier"):
        sm.rank_bags(sm.MIFV(task="regression"), BAGS)
    with pytest.raises(sm.InputError, match="such as MISVM"):
        sm.rank_instances(sm.MIFV(), BAGS, Y)
    with pytest.raises(sm.InputError, match="None of the bags' labels"):
        sm.rank_instances(sm.MISVM().fit(BAGS, Y), BAGS, Y + 5)


def test_a_round_of_labelling_on_the_command_line(cli, tmp_path):
    def write(answers):
        lines = [
            f"b{at},{'' if at >= 20 else Y[at]},{answers.get((f'b{at}', place), '')},"
            + ",".join(map(str, row))
            for at, bag in enumerate(BAGS)
            for place, row in enumerate(bag)
        ]
        (tmp_path / "bags.csv").write_text("\n".join(["bag,label,told,a,b,c,d,e,f", *lines]))

    def suggested(*more):
        return json.loads(cli("suggest", "model.smil", *data, "--json", *more))["suggestions"]

    data = ("bags.csv", "--instance-label", "told")
    train = ("train", *data, "--model", "misssvm", "--out", "model.smil", "--overwrite")
    write({("b1", 0): 1})
    cli(*train)
    assert all(int(row["bag"][1:]) >= 20 for row in suggested())
    asked = {(row["bag"], row["instance"]) for row in suggested("--instances", "--top", 30)}
    before = sm.load_model("model.smil").coef_
    write({pair: int(pair[1] < 2) for pair in asked})
    cli(*train, "--learn-instance-labels")
    assert np.abs(sm.load_model("model.smil").coef_ - before).max() > 1e-3
    assert len(asked) == 30
    assert not asked & {(row["bag"], row["instance"]) for row in suggested("--instances")}
