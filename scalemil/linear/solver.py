"""The streaming solver: Newton steps with an exact gradient and a sampled Hessian.

A pass over the rows gives the exact objective and gradient at a trial point. The Hessian comes from a
sample of rows, drawn in proportion to their curvature, and L-BFGS corrects what the sample misses. So the
optimum is the true one, the order of the rows does not matter, and a handful of passes is enough. When
the sample is all the rows, this is Newton's method.

Each problem is a generator that yields a query and is sent the answer. `solve` answers the queries of all
problems in one pass, so classes, values of C and ensemble members share their reads.
"""

import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from scalemil.bags.block import Rows
from scalemil.engine import budget
from scalemil.engine.blocks import Blocks
from scalemil.linear.curvature import InverseHessian, join, work
from scalemil.linear.losses import LOSSES
from scalemil.linear.passes import Answer, Problem, Query, Sample, answer_queries, scores_at

_MOST_PASSES = 300
_HISTORY = 12
_SAMPLE_BYTES = 192 * 2**20
_LEAST_SAMPLE = 4096
_HELD_OUT_ROWS = 1024
# A pass is limited by memory: one value costs about as much as this many multiplications in a product.
_WORK_A_VALUE = 20
_WORK_A_PASS = 2e7
_NOISE = 1e-7
_ROUGH_MARGIN = 8


@dataclass(frozen=True)
class Solution:
    """`point` has a row ``[w, b]`` for each output.

    `held_out_scores` estimate what the rows of `held_out` would score had each been left out of training.
    """

    point: np.ndarray
    objective: np.ndarray
    passes: int
    held_out: Sample
    held_out_scores: np.ndarray


def sample_size(n_rows: int, width: int, n_problems: int = 1) -> int:
    """Rows for one Hessian: several times the features, and more where passes are dear."""
    wanted = np.clip(n_rows // 32, 5 * width, 16 * width)
    affordable = _SAMPLE_BYTES // (4 * width * n_problems)
    return int(min(n_rows, max(wanted, _LEAST_SAMPLE), max(affordable, 64)))


def working_bytes(n_rows: int, problems: Sequence[Problem]) -> int:
    """Peak memory in the driver: a sample and its copy, Gram matrices, and the L-BFGS history."""
    total = 0
    for problem in problems:
        width = len(problem.features)
        rows = sample_size(n_rows, width, len(problems))
        total += (
            8 * rows * width + 16 * min(rows, width) ** 2 + 16 * (_HISTORY + 8) * width * len(problem.outputs)
        )
    return total


def solve(
    rows: Blocks[Rows],
    problems: Sequence[Problem],
    expand: Callable[[np.ndarray], np.ndarray],
    total_weight: float,
    *,
    starts: Sequence[np.ndarray] | None = None,
    tol: float | None = None,
) -> list[Solution]:
    """Solve each problem until the objective is within about `tol`, relatively, of its optimum.

    `rows` carry the columns ``target``, which `expand` turns into a matrix, and optionally ``weight``.
    By default `tol` is 1e-4, and tighter where passes cost next to nothing.
    """
    n_rows = rows.n_bags
    budget.require(working_bytes(n_rows, problems), "The linear solver", "use a smaller encoding")
    runs = {}
    for number, problem in enumerate(problems):
        width = len(problem.features)
        start = np.zeros((len(problem.outputs), width + 1)) if starts is None else starts[number]
        size = sample_size(n_rows, width, len(problems))
        tolerance = tol or (1e-4 if n_rows * width > 2e6 else 1e-9 if len(problem.outputs) == 1 else 1e-7)
        runs[number] = _minimise(problem, start, n_rows, size, total_weight, tolerance)
    queries = {number: next(run) for number, run in runs.items()}
    solutions, passes = {}, 0
    while queries:
        passes += 1
        answers = rows.reduce(
            answer_queries, list(queries.values()), expand, title=f"Training, pass {passes}"
        )
        for number, answer in zip(list(queries), answers, strict=True):
            try:
                queries[number] = runs[number].send(answer)
            except StopIteration as finished:
                solutions[number] = finished.value
                del queries[number]
    return [solutions[number] for number in runs]


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)


def _penalised(point: np.ndarray, answer: Answer) -> tuple[np.ndarray, np.ndarray]:
    weights = point.copy()
    weights[:, -1] = 0
    return answer.loss + _dot(weights, weights) / 2, answer.gradient + weights


def _direction(gradient: np.ndarray, inverse: InverseHessian, history: deque) -> np.ndarray:
    """L-BFGS's two loops for every output at once, started from the sampled Hessian."""
    direction, amounts = -gradient, []
    for moved, change, weight in reversed(history):
        amounts.append((weight * _dot(moved, direction))[:, None])
        direction = direction - amounts[-1] * change
    direction = inverse(direction)
    if history and (len(gradient) > 1 or inverse.rough):
        # A shared or rough Hessian leaves the scale open, so the last step sets it.
        moved, change, weight = history[-1]
        bend = weight * _dot(change, inverse(change))
        direction /= np.where(bend > 0, bend, 1)[:, None]
    for moved, change, weight in history:
        direction += (amounts.pop() - (weight * _dot(change, direction))[:, None]) * moved
    return direction


def _minimise(
    problem: Problem, point: np.ndarray, n_rows: int, size: int, total_weight: float, tol: float
) -> Generator[Query, Answer, Solution]:
    width, whole = len(problem.features), size == n_rows
    pass_work = n_rows * width * (_WORK_A_VALUE + 2 * len(point)) + _WORK_A_PASS
    passes_a_hessian = work(size, width) / pass_work
    always_fresh = whole and passes_a_hessian <= 2 and len(point) == 1
    greatest_bend = LOSSES[problem.loss](np.zeros(1), np.ones(1))[2][0]

    answer = yield Query(
        problem, point, np.inf if whole else size / (problem.C * total_weight * greatest_bend)
    )
    every_row, held_out = (list(answer.samples), None) if whole else ([], _thin_out(answer.samples))
    inverse = InverseHessian(problem, point, answer.samples)
    objective, gradient = _penalised(point, answer)
    history: deque = deque(maxlen=_HISTORY)
    step, gaps, passes, curvature = np.ones(len(point)), [], 1, answer.curvature
    unsolved = np.ones(len(point), bool)
    while True:
        direction = _direction(gradient, inverse, history)
        slope = _dot(gradient, direction)
        gap = -slope / 2 * (_ROUGH_MARGIN if inverse.rough else 1)
        # An output stays solved: its history fades while others go on, and with it the estimate of its gap.
        unsolved &= (gap > tol * objective) & (-slope * step > 1e-3 * _NOISE * objective)
        if not unsolved.any() or passes >= _MOST_PASSES:
            break
        trial = point + (step * unsolved)[:, None] * direction
        answer = yield Query(problem, trial)
        passes += 1
        new_objective, new_gradient = _penalised(trial, answer)
        better = new_objective <= objective * (1 + _NOISE) + 1e-4 * step * slope * unsolved
        moved, change = trial - point, new_gradient - gradient
        bend = _dot(moved, change)
        if better.any():
            history.append((moved, change, np.where(better & (bend > 0), 1 / np.maximum(bend, 1e-300), 0)))
        # After a step that was too long, try the lowest point of the parabola through what is known.
        excess = np.maximum(new_objective - objective - step * slope, 1e-300)
        step = np.where(
            better, 1, step * np.clip(-np.where(better, 0, slope) * step / (2 * excess), 0.1, 0.5)
        )
        point, gradient = (
            np.where(better[:, None], trial, point),
            np.where(better[:, None], new_gradient, gradient),
        )
        objective = np.where(better, new_objective, objective)
        curvature = answer.curvature if better.all() else curvature
        gaps.append(-slope.sum())

        # Many outputs each bend on rows of their own, so a new shared Hessian is worth less than the history.
        patience = max(_HISTORY if inverse.rough else 2, passes_a_hessian, min(len(point), 4 * _HISTORY))
        slow = len(gaps) > patience and gaps[-1] > gaps[-3] / 10
        if better.all() and problem.loss != "ridge" and (always_fresh or slow):
            if not whole:
                answer = yield Query(problem, point, size / max(curvature, 1e-300))
                passes += 1
            del inverse
            inverse = InverseHessian(problem, point, list(every_row) or answer.samples)
            history.clear()
            gaps.clear()

    if unsolved.any():
        message = f"The linear solver stopped after {passes} passes. Lower C, or scale the features."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    if whole and history and problem.loss != "ridge":
        inverse = InverseHessian(problem, point, list(every_row))
    held_out = held_out or _thin_out(every_row)
    return Solution(point, objective, passes, held_out, _leave_one_out(problem, point, inverse, held_out))


def _thin_out(samples: Sequence[Sample]) -> Sample:
    stride = -(-sum(len(sample.values) for sample in samples) // _HELD_OUT_ROWS)
    thinned, seen = [], 0
    for sample in samples:
        thinned.append(Sample(*(array[-seen % stride :: stride] for array in vars(sample).values())))
        seen += len(sample.values)
    return join(thinned)


def _leave_one_out(problem: Problem, point: np.ndarray, inverse: InverseHessian, rows: Sample) -> np.ndarray:
    """Each row's score after one Newton step away from the optimum, with that row removed."""
    scores = scores_at(point, rows.values)
    _, slope, bend = LOSSES[problem.loss](scores, rows.targets)
    influence = (problem.C * rows.weights * inverse.leverage(rows.values))[:, None]
    return scores + slope * influence / np.maximum(1 - bend * influence, 1e-3)
