"""A fitted linear model, and fitting several of them in shared passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from scalemil.bags.block import Rows
from scalemil.base.parameters import check_choice, check_positive
from scalemil.base.targets import Supervision
from scalemil.engine.blocks import Blocks
from scalemil.io.models import Saveable
from scalemil.linear.calibration import fit_slope
from scalemil.linear.curvature import work
from scalemil.linear.losses import LOSSES
from scalemil.linear.passes import Problem
from scalemil.linear.solver import Solution, sample_size, solve, working_bytes

# Outputs get a Hessian each while all of these together take no more multiplications than this.
_SEPARATE_WORK = 1e10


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
) -> list[LinearModel]:
    """A model on each range of columns in `members`. `rows` carry ``supervision.columns``."""
    check_linear(loss, C, tol)
    regression = supervision.task.kind == "regression"
    loss = "ridge" if regression else loss
    n_rows, n_outputs = rows.n_bags, supervision.task.n_outputs
    hessians = sum(work(sample_size(n_rows, len(member)), len(member)) for member in members)
    separate = (
        hessians * n_outputs <= _SEPARATE_WORK and sample_size(n_rows, len(members[0]), n_outputs) == n_rows
    )
    groups = [range(at, at + 1) for at in range(n_outputs)] if separate else [range(n_outputs)]
    problems = [Problem(loss, C, member, outputs) for member, outputs in product(members, groups)]
    rows = rows.persist(4 * n_rows * members[-1].stop, reserve=working_bytes(n_rows, problems))
    solutions = solve(rows, problems, supervision.task.outputs, supervision.total_weight, tol=tol)
    calibrate = loss != "logistic" and not regression
    return [
        _assemble(solutions[at : at + len(groups)], calibrate) for at in range(0, len(solutions), len(groups))
    ]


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
