"""Every gradient against central differences, and the losses against their formulas."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from scalemil.bags.block import Block, offsets_of
from scalemil.instance import dd, hyperplane
from scalemil.instance.calibration import sigmoid_loss
from scalemil.instance.descent import polish
from scalemil.instance.emdd import witness_loss
from scalemil.instance.hyperplane import loss_and_gradient, penalised, soft_loss
from scalemil.instance.misvm import bag_margin_loss, instance_margin_loss
from scalemil.instance.polishing import stacked_loss
from scalemil.instance.rmisvm import relaxed_loss

RANDOM = np.random.default_rng(0)
SIZES = np.array([1, 4, 2, 7, 3, 5])
POSITIVE, WEIGHTS = np.arange(6) % 2 == 1, RANDOM.uniform(0.5, 2, 6)
VALUES = RANDOM.normal(size=(SIZES.sum(), 3))
BLOCK = Block(VALUES, offsets_of(SIZES), np.arange(6), {"positive": POSITIVE, "weight": WEIGHTS})
SQUARED = Block(dd.with_squares(VALUES), BLOCK.offsets, BLOCK.positions, BLOCK.columns)
POINT, RESTARTS = RANDOM.normal(size=4), RANDOM.normal(size=(2, 6)) - [0, 0, 0, 1, 1, 1]


def assert_gradient(function, point):
    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [np.sum(function(point + step)[0] - function(point - step)[0]) / 2e-6 for step in steps]
    assert np.abs(slopes).max() > 1e-3
    assert_allclose(function(point)[1].ravel(), slopes, rtol=1e-5, atol=1e-6)


each_loss = pytest.mark.parametrize(
    "loss",
    [
        bag_margin_loss,
        partial(bag_margin_loss, top_k=3),
        partial(instance_margin_loss, top_k=None),
        partial(instance_margin_loss, top_k=2),
        partial(relaxed_loss, beta=2, margin=1.5, cut=0.3),
        soft_loss,
    ],
)


@each_loss
def test_losses_of_a_hyperplane(loss):
    assert_gradient(lambda point: penalised(*loss_and_gradient(BLOCK, point, loss), point, 0.7), POINT)


@each_loss
def test_stacked_planes_have_the_losses_that_they_have_alone(loss, monkeypatch):
    monkeypatch.setattr(hyperplane, "_SCORES_AT_ONCE", 25)
    random = np.random.default_rng(1)
    points, factors = random.normal(size=(5, 4)), random.uniform(0.5, 2, (5, 2))
    signs = random.integers(-1, 2, (6, 5), np.int8)
    alone = []
    for point, (low, high), own in zip(points, factors, signs.T, strict=True):
        columns = {"positive": own > 0, "weight": WEIGHTS * np.array([low, 0, high])[own + 1]}
        alone.append(loss_and_gradient(replace(BLOCK, columns=columns), point, loss))
    block = replace(BLOCK, columns={"signs": signs, "weight": WEIGHTS})
    value, gradient = stacked_loss(block, points, factors, loss)
    assert_allclose(value, sum(value for value, _ in alone))
    assert_allclose(gradient, [gradient for _, gradient in alone], atol=1e-12)


@pytest.mark.parametrize(
    "function",
    [partial(dd.density_loss, SQUARED), partial(witness_loss, SQUARED, -RESTARTS), partial(dd.penalty, C=2)],
)
def test_losses_of_a_target(function):
    assert_gradient(function, RESTARTS)


def test_the_loss_of_the_calibrating_sigmoid():
    assert_gradient(
        lambda point: sigmoid_loss(point, VALUES[:6, 0], 0.1 + 0.8 * POSITIVE, WEIGHTS), POINT[:2]
    )


def noisy_or(chances):
    bags = np.array([1 - np.prod(1 - part) for part in np.split(chances, BLOCK.offsets[1:-1])])
    return -WEIGHTS @ np.log(np.where(POSITIVE, bags, 1 - bags))


def test_losses_follow_their_formulas():
    scores = VALUES @ POINT[:3]
    parts = np.split(scores, BLOCK.offsets[1:-1])
    slack = np.maximum(1 - np.where(POSITIVE, 1, -1) * [np.sort(part)[-2:].mean() for part in parts], 0)
    assert_allclose(bag_margin_loss(scores, BLOCK, 2)[0], WEIGHTS @ slack**2)
    hinges = WEIGHTS @ [np.maximum(1.5 - np.abs(part), 0).mean() for part in parts]
    assert_allclose(relaxed_loss(scores, BLOCK, 2, 1.5, 0)[0], noisy_or(expit(scores)) + hinges / 2)
    densities = [noisy_or(np.exp(-np.square(VALUES - row[:3]) @ np.exp(row[3:]))) for row in RESTARTS]
    assert_allclose(dd.density_loss(SQUARED, RESTARTS)[0], densities, rtol=1e-3)


def test_a_hopeless_positive_bag_still_pulls():
    loss, _, slopes = soft_loss(np.full(len(VALUES), -1e4), BLOCK)
    assert np.isfinite(loss)
    assert_allclose(np.add.reduceat(slopes, BLOCK.offsets[:-1])[POSITIVE], -WEIGHTS[POSITIVE])


def test_polishing_begins_with_a_newton_step():
    root, tried = np.triu(RANDOM.normal(size=(4, 4))) + 3 * np.eye(4), []

    def bowl(points):
        tried.append(points[0])
        return np.square(root @ (points[0] - POINT)).sum() / 2, (points - POINT) @ root.T @ root

    assert_allclose(polish(bowl, np.zeros((1, 4)), [root], 5, 1e-9)[0], POINT)
    assert_allclose(tried[1], POINT)
