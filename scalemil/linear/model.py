"""A fitted linear model, and fitting several of them in shared passes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from scalemil.bags.block import Rows
from scalemil.base.parameters import check_choice, check_positive
from scalemil.base.targets import Supervision
from scalemil.engine import budget
from scalemil.engine.blocks import Blocks
from scalemil.engine.matrices import plan_rows
from scalemil.io.models import Saveable
from scalemil.kernels.gradients import halved
from scalemil.linear.calibration import fit_slope
from scalemil.linear.curvature import work
from scalemil.linear.losses import LOSSES
from scalemil.linear.passes import Problem
from scalemil.linear.solver import Solution, sample_size, solve, working_bytes

# Outputs get a Hessian each while all of these together take no more multiplications than this.
_SEPARATE_WORK = 1e10
# Neither follows the memory budget, which must not change the model.
_MOST_SINGLES, _MOST_SPANNING = 2**23, 1024
_JITTER = 1e-14


@dataclass(frozen=True)
class LinearModel(Saveable):
    """``scores = x @ coef.T + intercept``; ``slope × scores`` are log-odds."""

    coef: np.ndarray
    intercept: np.ndarray
    slope: float
    objective: np.ndarray
    passes: int

    def scores(self, values: np.ndarray) -> np.ndarray:
        return values @ self.coef.T.astype(values.dtype) + self.intercept


def fit_linear(
    rows: Blocks[Rows],
    members: Sequence[range],
    supervision: Supervision,
    loss: str,
    C: Any,
    tol: float | None = None,
    *,
    bounded: bool = False,
) -> list[LinearModel]:
    """A model on each range of columns in `members`. `rows` carry ``supervision.columns``.

    `bounded` promises float32 values within ±1, which allows two short cuts: many rows are kept as float16,
    and a few wide ones are solved in the space that they span.
    """
    check_linear(loss, C, tol)
    n_rows, width, n_outputs = rows.n_bags, members[-1].stop, supervision.task.n_outputs
    halve = bounded and n_rows * width > _MOST_SINGLES
    if bounded and not halve and len(members) == 1 and n_rows <= min(width // 2, _MOST_SPANNING):
        return [_fit_in_span(rows, supervision, loss, C, tol)]
    regression = supervision.task.kind == "regression"
    loss = "ridge" if regression else loss
    hessians = sum(work(sample_size(n_rows, len(member)), len(member)) for member in members)
    separate = (
        hessians * n_outputs <= _SEPARATE_WORK and sample_size(n_rows, len(members[0]), n_outputs) == n_rows
    )
    groups = [range(at, at + 1) for at in range(n_outputs)] if separate else [range(n_outputs)]
    problems = [Problem(loss, C, member, outputs) for member, outputs in product(members, groups)]
    rows, itemsize = (rows.map(_halved), 2) if halve else (rows, 4)
    needed = working_bytes(n_rows, problems, itemsize)
    budget.require(needed, "The linear solver", "use a smaller encoding")
    rows = rows.persist(itemsize * n_rows * width, reserve=needed)
    solutions = solve(rows, problems, supervision.task.outputs, supervision.total_weight, tol=tol)
    calibrate = loss != "logistic" and not regression
    return [
        _assemble(solutions[at : at + len(groups)], calibrate) for at in range(0, len(solutions), len(groups))
    ]


def _halved(rows: Rows) -> Rows:
    return replace(rows, values=halved(rows.values))


def _fit_in_span(
    rows: Blocks[Rows], supervision: Supervision, loss: str, C: float, tol: float | None
) -> LinearModel:
    """The optimum is a combination of the rows, so a Cholesky factor of their products can stand in."""
    values = rows.gather(attrgetter("values"))
    budget.require(8 * values.size, "The linear solver", "use a smaller encoding")
    mean = values.mean(axis=0, dtype=np.float64)
    centred = values - mean
    products = centred @ centred.T
    products.flat[:: len(values) + 1] += _JITTER * (products.trace() or 1)
    factor = np.linalg.cholesky(products)
    (model,) = fit_linear(
        plan_rows(factor, supervision.columns), [range(len(factor))], supervision, loss, C, tol
    )
    coef = solve_triangular(factor, model.coef.T, lower=True, trans="T").T @ centred
    return replace(model, coef=coef, intercept=model.intercept - coef @ mean)


def check_linear(loss: str, C: Any, tol: float | None = None) -> None:
    check_choice("loss", loss, LOSSES)
    check_positive("C", C)
    check_positive("tol", tol, also=[None])


def _assemble(solutions: Sequence[Solution], calibrate: bool) -> LinearModel:
    point = np.concatenate([solution.point for solution in solutions])
    rows = solutions[0].held_out
    scores = np.hstack([solution.held_out_scores for solution in solutions])
    targets = np.hstack([solution.held_out.targets for solution in solutions])
    slope = fit_slope(scores, targets, rows.weights / rows.chances) if calibrate else 1.0
    objective = np.concatenate([solution.objective for solution in solutions])
    return LinearModel(point[:, :-1], point[:, -1], slope, objective, max(s.passes for s in solutions))
