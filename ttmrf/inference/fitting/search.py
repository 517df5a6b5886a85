"""Maximise a penalised likelihood by L-BFGS."""

from typing import NamedTuple

import numpy as np

from ttmrf._core.budget import Budget
from ttmrf._typing import Floats
from ttmrf.errors import ResourceLimitError
from ttmrf.inference.fitting.likelihood import Evaluation, Likelihood

_STEPS_PER_SCALING = 150
_HISTORY = 30


class _Point(NamedTuple):
    parameters: Floats
    evaluation: Evaluation
    loss: float  # per row, with the penalty
    gradient: Floats
    error: float


class _Done(Exception):
    """Leaves SciPy's loop as soon as a point is good enough."""


class Search:
    """L-BFGS in coordinates scaled by the curvature, so that rare entries move fast too."""

    def __init__(
        self, likelihood: Likelihood, start: Floats, l2: float, tol: float, budget: Budget
    ) -> None:
        self.likelihood, self.l2, self.tol, self.budget = likelihood, l2, tol, budget
        arrays = likelihood.arrays
        tables, sizes = arrays.function >= 0, np.diff(arrays.table_start)
        uses, squares = (
            np.bincount(arrays.function[tables], abs(arrays.scale[tables]) ** power, len(sizes))
            for power in (1, 2)
        )
        self.free = (start < np.inf) & (uses > 0).repeat(sizes)
        self.uses = uses.repeat(sizes)[self.free]
        self.typical_scale = squares.repeat(sizes)[self.free] / self.uses
        self.evaluations = 0
        self.best = self.score(start)

    def score(self, parameters: Floats) -> _Point:
        evaluation = self.likelihood.evaluate(parameters, self.budget)
        self.evaluations += 1
        free, n_rows = parameters[self.free], self.likelihood.n_rows
        loss = (self.l2 / 2 * float(free @ free) - evaluation.log_likelihood) / n_rows
        gradient = ((evaluation.seen - evaluation.expected)[self.free] + self.l2 * free) / n_rows
        error = float(np.abs(gradient / self.uses).max(initial=0.0))
        return _Point(parameters, evaluation, loss, gradient, error)

    def gain(self, point: _Point) -> float:
        """Return how much lower the loss is than at the best point.

        Near the optimum that difference drowns in the loss's error, but its gradients still tell.
        """
        best = self.best
        step = point.parameters[self.free] - best.parameters[self.free]
        measured, inferred = (
            best.loss - point.loss,
            -float((point.gradient + best.gradient) @ step) / 2,
        )
        noise = (point.evaluation.noise + best.evaluation.noise) / self.likelihood.n_rows
        return inferred if abs(measured - inferred) < noise + 1e-13 * abs(best.loss) else measured

    @property
    def finished(self) -> bool:
        floor = self.best.evaluation.error
        return self.best.error <= max(self.tol - floor, floor / 2)

    def run(self) -> None:
        try:
            while not self.finished and self.descend() > 0:
                pass
        except _Done:
            pass
        except KeyboardInterrupt as raised:
            self.budget.cancel(raised)
        except ResourceLimitError:
            if self.budget.remaining > 0:
                raise

    def descend(self) -> float:
        """Rescale the coordinates, take some steps, and return the gain."""
        from scipy.optimize import minimize  # slow to import, and only needed here

        origin, gained = self.best, 0.0
        counts = abs(origin.evaluation.seen) + abs(origin.evaluation.expected)
        curvature = self.typical_scale * (counts[self.free] + 1) / 2 + self.l2
        units = np.sqrt(self.likelihood.n_rows / curvature)

        def relative_loss(step: Floats) -> tuple[float, Floats]:
            nonlocal gained
            parameters = origin.parameters.copy()
            parameters[self.free] += units * step
            point = self.score(parameters) if step.any() else origin
            if not self.budget.remaining:  # that evaluation may have been cut short
                raise _Done
            gain = self.gain(point)
            loss = -gained - gain
            if gain > 0:
                self.best, gained = point, -loss
                self.budget.report(f"fitting: marginals within {point.error:.1g}")
            if self.finished:
                raise _Done
            return loss, units * point.gradient

        settings = {"maxiter": _STEPS_PER_SCALING, "maxcor": _HISTORY, "ftol": 0, "gtol": 0}
        minimize(relative_loss, np.zeros(len(units)), jac=True, method="L-BFGS-B", options=settings)
        return gained
