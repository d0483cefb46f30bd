"""The inverse Hessian of a problem, estimated from a sample of rows.

With each row centred on the curvature-weighted mean m and scaled by the root of its curvature, as S, the
intercept drops out exactly and the Hessian in w is ``I + SᵀS``. That is factored directly if rows outnumber
features, and otherwise through ``SSᵀ`` by the Woodbury identity.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from scalemil.engine import executor
from scalemil.linear.losses import LOSSES
from scalemil.linear.passes import Problem, Sample, scores_at

# Up to this many multiplications, the product is cheap enough to make in float64.
_PRECISE_WORK = 2e9
_SLABS = 4
_SHRINKAGE = 0.5


def join(samples: Sequence[Sample]) -> Sample:
    if len(samples) == 1:
        return samples[0]
    return Sample(
        *(np.concatenate(parts) for parts in zip(*(vars(s).values() for s in samples), strict=True))
    )


def work(n_rows: int, width: int) -> float:
    return float(n_rows) * width * min(n_rows, width)


class InverseHessian:
    def __init__(self, problem: Problem, point: np.ndarray, samples: list[Sample]) -> None:
        """Empties `samples` as it goes, so that the rows are held once."""
        width = len(problem.features)
        bends = [self._curvature(problem, point, sample) for sample in samples]
        self.total = max(sum(bend.sum() for bend in bends), 1e-6 * problem.C)
        sums = [b.astype(s.values.dtype) @ s.values for b, s in zip(bends, samples, strict=True)]
        self.mean = np.sum(sums, axis=0, dtype=np.float64) / self.total
        n_rows = sum(int(np.count_nonzero(bend)) for bend in bends)
        share_unseen = sum(b @ (1 - s.chances) for b, s in zip(bends, samples, strict=True)) / self.total
        dtype: Any = np.float64 if work(n_rows, width) <= _PRECISE_WORK else np.float32
        rows, filled = np.empty((n_rows, width), dtype), 0
        while samples:
            values, bend = samples.pop().values, bends.pop()
            part = rows[filled : (filled := filled + int(np.count_nonzero(bend)))]
            np.subtract(values if bend.all() else values[bend > 0], self.mean.astype(dtype), out=part)
            part *= np.sqrt(bend[bend > 0]).astype(dtype)[:, None]
        # A sample overrates the directions of its own rows and misses others, the more so the thinner it is.
        # Shrinking towards the diagonal evens that out. It is folded into the rows, as a change of units.
        thinness = width / max(n_rows, 1)
        shrinkage = _SHRINKAGE * share_unseen * thinness * min(1, 2 * thinness)
        self.units = ((1 + shrinkage * np.einsum("ij,ij->j", rows, rows)) ** -0.5).astype(dtype)
        rows *= self.units
        #: True if the estimate gives only the shape of the Hessian, and not its scale.
        self.rough = shrinkage > 1
        self.rows = rows if n_rows < width else None
        gram = _gram(rows.T if n_rows < width else rows)
        gram.flat[:: len(gram) + 1] *= 1 + 4 * np.sqrt(len(gram)) * np.finfo(dtype).eps
        gram.flat[:: len(gram) + 1] += 1
        self.factor = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)

    @staticmethod
    def _curvature(problem: Problem, point: np.ndarray, sample: Sample) -> np.ndarray:
        bend = LOSSES[problem.loss](scores_at(point, sample.values), sample.targets)[2]
        return problem.C * sample.weights * bend.mean(axis=1) / sample.chances

    def __call__(self, gradient: np.ndarray) -> np.ndarray:
        """``H⁻¹ g`` for each row ``[g_w, g_b]``."""
        reduced = ((gradient[:, :-1] - gradient[:, -1:] * self.mean) * self.units).T.astype(self.units.dtype)
        if self.rows is None:
            step = cho_solve(self.factor, reduced, check_finite=False).T
        else:
            seen = self.rows.T @ cho_solve(self.factor, self.rows @ reduced, check_finite=False)
            step = (reduced - seen).T
        step = step * self.units
        return np.column_stack([step, gradient[:, -1] / self.total - step @ self.mean])

    def leverage(self, values: np.ndarray) -> np.ndarray:
        """``[x, 1] H⁻¹ [x, 1]ᵀ`` for each row x."""
        centred = (values - self.mean.astype(self.units.dtype)) * self.units
        right = centred.T if self.rows is None else self.rows @ centred.T
        solved = solve_triangular(self.factor[0], right, lower=True, check_finite=False)
        inner = np.einsum("ij,ij->j", solved, solved)
        if self.rows is not None:
            inner = np.maximum(np.einsum("ij,ij->i", centred, centred) - inner, 0)
        return inner + 1 / self.total


def _gram(tall: np.ndarray) -> np.ndarray:
    if tall.dtype == np.float64:
        return tall.T @ tall
    slabs = np.array_split(tall, _SLABS)
    task_bytes = 2 * tall.itemsize * tall.shape[1] ** 2
    return executor.run(
        lambda s: s.T @ s, slabs, combine=np.ndarray.__iadd__, task_bytes=task_bytes, local=True
    )[0]
