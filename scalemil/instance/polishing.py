"""Taking planes from their samples to all the bags. The planes of all classes and folds share each pass.

Their objectives are independent, so one descent on the sum serves them all. In a block, the scores of several
planes are laid end to end as if they belonged to that many copies of its bags, and one call of the loss does.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky

from scalemil.bags.block import Block
from scalemil.instance.descent import polish
from scalemil.instance.hyperplane import (
    Draft,
    Hyperplane,
    Loss,
    copied_offsets,
    loss_and_gradient,
    penalised,
    pieces,
    plane_scores,
)
from scalemil.instance.samples import class_factors
from scalemil.instance.training import Training

_PASSES, _TOLERANCE = 25, 1e-4
WIDEST_HESSIAN = 2048


@dataclass(frozen=True)
class Pending:
    """A draft, with all that the passes need of its `Training`, whose sample can then be freed."""

    draft: Draft
    #: Of the Hessian, as `polish` takes it.
    root: np.ndarray
    #: For each bag 1 or -1, or 0 if it is left out.
    signs: np.ndarray
    factors: np.ndarray
    known: Block | None

    @classmethod
    def of(cls, draft: Draft, training: Training, left_out: np.ndarray | None = None) -> "Pending":
        """`training` is what remains of some bags without those `left_out`."""
        signs = np.zeros(len(training.bags if left_out is None else left_out), np.int8)
        signs[slice(None) if left_out is None else ~left_out] = 2 * training.positive.astype(np.int8) - 1
        factors = class_factors(training.positive, training.weights)
        return cls(draft, _hessian_root(draft, training), signs, factors, training.known_block)


def _hessian_root(draft: Draft, training: Training) -> np.ndarray:
    sample = training.sample
    _, rows, slopes = draft.loss(draft.plane.scores(sample.values), sample)
    # For losses like these, an instance's pull is a fair guess at its curvature.
    bends = 2 * np.abs(slopes) * training.total_weight / sample.columns["weight"].sum()
    rooted = np.column_stack([sample.values[rows], np.ones(len(bends), np.float32)])
    # Smaller ones would make subnormal products, which are slow.
    rooted *= np.sqrt(np.where(bends > 1e-12, bends, 0), dtype=np.float32)[:, None]
    diagonal = np.einsum("ij,ij->j", rooted, rooted).astype(np.float64)
    if len(diagonal) > WIDEST_HESSIAN:
        return np.sqrt(draft.penalty + diagonal)
    return cholesky(rooted.T @ rooted + np.diag(draft.penalty + 1e-3 * diagonal))


def stacked_loss(
    block: Block, points: np.ndarray, factors: np.ndarray, loss: Loss
) -> tuple[float, np.ndarray]:
    """The sum of `loss_and_gradient` over `points`, which each have a column of the block's ``signs``."""
    total, gradient = 0.0, np.zeros(points.shape)
    for bags, planes, piece in pieces(block, len(points)):
        values, signs = piece.values, block.columns["signs"][bags, planes].T
        scores = plane_scores(values, points[planes])
        weights = np.where(signs > 0, factors[planes, 1:], -signs * factors[planes, :1])
        columns = {"positive": signs.ravel() > 0, "weight": (weights * block.columns["weight"][bags]).ravel()}
        copies = Block(scores.ravel(), copied_offsets(piece, len(scores)), piece.positions, columns)
        value, rows, slopes = loss(copies.values, copies)
        if isinstance(rows, slice):
            pulls = slopes.astype(values.dtype).reshape(scores.shape)
        else:
            rows, slopes = rows[slopes != 0], slopes[slopes != 0]
            edges = rows.searchsorted(np.arange(len(scores) + 1) * len(values))
            pulls = sparse.csr_array((slopes.astype(values.dtype), rows % len(values), edges), scores.shape)
        total += value
        gradient[planes, :-1] += pulls @ values
        gradient[planes, -1] += pulls @ np.ones(len(values), values.dtype)
    return total, gradient


def polish_together(training: Training, pending: Sequence[Pending]) -> list[Hyperplane]:
    """Drafts with the same loss, fitted to the bags and weights of `training` under their own signs."""
    drafts, factors = [each.draft for each in pending], np.array([each.factors for each in pending])
    loss, penalties = drafts[0].loss, np.array([[draft.penalty] for draft in drafts])
    signs = np.column_stack([each.signs for each in pending])
    blocks = training.kept({"signs": signs, "weight": training.weights})

    def objective(points: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = blocks.reduce(stacked_loss, points, factors, loss, title="Training")
        for row, each in enumerate(pending):
            if each.known is not None:
                more, pull = loss_and_gradient(each.known, points[row], loss)
                value, gradient[row] = value + more, gradient[row] + pull
        return penalised(value, gradient, points, penalties)

    starts = np.array([draft.plane.point for draft in drafts])
    points = polish(objective, starts, [each.root for each in pending], _PASSES, _TOLERANCE)
    return [draft.plane.at(point, draft.plane.top_k) for draft, point in zip(drafts, points, strict=True)]


def polish_alone(training: Training, draft: Draft) -> Hyperplane:
    return draft.plane if training.complete else polish_together(training, [Pending.of(draft, training)])[0]
