"""A fitted linear model, and fitting several of them in shared passes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from operator import attrgetter
from typing import Any

import numpy as np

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
from scalemil.linear.span import Span

# Outputs get a Hessian each while all of these together take no more multiplications than this.
_SEPARATE_WORK = 1e10
# Neither follows the memory budget, which must not change the model.
_MOST_SINGLES, _MOST_SPANNING = 2**23, 1024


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

    By default `tol` is 1e-4, and tighter where passes cost next to nothing.
    `bounded` promises float32 values within ±1, so that a large matrix can be kept as float16.
    """
    check_linear(loss, C, tol)
    n_rows, width, n_outputs = rows.n_bags, members[-1].stop, supervision.task.n_outputs
    regression = supervision.task.kind == "regression"
    loss = "ridge" if regression else loss
    tol = tol or (1e-4 if n_rows * width > 2e6 else 1e-9 if n_outputs == 1 else 1e-7)
    groups = _groups_sharing_a_hessian(n_rows, members, n_outputs)

    small, span = n_rows * width <= _MOST_SINGLES, None
    if small and len(members) == 1 and n_rows <= min(width // 2, _MOST_SPANNING):
        budget.require(12 * n_rows * width, "The linear solver", "use a smaller encoding")
        heaviest = 1 if supervision.weights is None else supervision.weights.max()
        span = Span.of(rows.gather(attrgetter("values")), C * heaviest)
    if span:
        rows, members, width = plan_rows(span.coordinates, supervision.columns), [range(n_rows)], n_rows
    rows, itemsize = (rows.map(_halved), 2) if bounded and not small else (rows, 4)

    problems = [Problem(loss, C, member, outputs) for member, outputs in product(members, groups)]
    needed = working_bytes(n_rows, problems, itemsize)
    budget.require(needed, "The linear solver", "use a smaller encoding")
    rows = rows.persist(itemsize * n_rows * width, reserve=needed)
    solutions = solve(rows, problems, supervision.task.outputs, supervision.total_weight, tol)
    if span:
        solutions = [replace(solution, point=span.restore(solution.point)) for solution in solutions]
    calibrate = loss != "logistic" and not regression
    return [
        _assemble(solutions[at : at + len(groups)], calibrate) for at in range(0, len(solutions), len(groups))
    ]


def _groups_sharing_a_hessian(n_rows: int, members: Sequence[range], n_outputs: int) -> list[range]:
    hessians = sum(work(sample_size(n_rows, len(member)), len(member)) for member in members)
    if hessians * n_outputs <= _SEPARATE_WORK and sample_size(n_rows, len(members[0]), n_outputs) == n_rows:
        return [range(at, at + 1) for at in range(n_outputs)]
    return [range(n_outputs)]


def _halved(rows: Rows) -> Rows:
    return replace(rows, values=halved(rows.values))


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
