"""Fit a model's tables to data."""

import math
import warnings
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Unpack

import numpy as np

from ttmrf._core.budget import Budget
from ttmrf._typing import Floats
from ttmrf.errors import AccuracyWarning, ModelError, ResourceLimitError
from ttmrf.inference.fitting.data import counted_rows
from ttmrf.inference.fitting.likelihood import Evaluation, Likelihood
from ttmrf.inference.options import Options, QueryOptions, raise_if_interrupted
from ttmrf.model.model import Model

_STEPS_PER_SCALING = 150
_HISTORY = 30


@dataclass(frozen=True)
class FitResult:
    """A fitted model. ``log_likelihood`` is that of all the rows, without the L2 penalty.

    ``error`` is the largest gap left between a factor's marginal and its frequency in the data,
    once the penalty is allowed for: the gradient per row. ``converged`` says it is at most ``tol``.
    """

    model: Model
    log_likelihood: float
    converged: bool
    error: float
    evaluations: int


def fit(model: Model, data: Any, *, l2: float = 0.0, **options: Unpack[QueryOptions]) -> FitResult:
    """Return a copy of ``model`` whose tables maximise the likelihood of ``data``.

    ``data`` is an (n, variables) array of state indices, in which a missing value is masked or
    NaN, or a pandas DataFrame of state names with a column per variable. The search starts from
    the model's own tables. Tied tables stay tied, hard zeros stay, CPTs stay CPTs, and structured
    factors are not changed. ``l2 / 2`` times the sum of the squared energies is taken off the log
    likelihood. ``time_limit`` covers the whole fit.

    Raises ZeroProbabilityError if the model forbids a row.

    >>> coin = Model([2])
    >>> coin.add_cpt(0, (), [0.5, 0.5])
    0
    >>> np.exp(-fit(coin, [[0], [1], [1], [1]]).model.factor_energies(0))
    array([0.25, 0.75])
    """
    checked = Options.checked(options, ("auto", "exact", "tt"))
    if not isinstance(l2, Real) or not 0 <= l2 < math.inf:
        raise ModelError(f"l2 must be a number, 0 or more; got {l2!r}")
    with checked.budget() as budget:
        arrays = model.arrays
        likelihood = Likelihood(arrays, *counted_rows(model.names, data), checked)
        closed_form = likelihood.is_network and not likelihood.gaps and l2 == 0
        start = likelihood.frequencies() if closed_form else arrays.energies
        search = _Search(likelihood, start, l2, checked.tol, budget)
        search.run()
    fitted = Model.from_arrays(
        model.names, replace(arrays, energies=likelihood.energies(search.best))
    )
    fitted.grid_shape = model.grid_shape
    error = search.error + search.evaluation.error
    result = FitResult(
        fitted, search.evaluation.log_likelihood, error <= checked.tol, error, search.evaluations
    )
    raise_if_interrupted(budget, result)
    if not result.converged:
        remedy = "raise time_limit" if budget.remaining <= 0 else "raise tol, or try l2 > 0"
        message = f"the fit stopped with marginals {error:.2g} from the data's; {remedy}"
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    return result


class _Done(Exception):
    """Leaves SciPy's loop as soon as a point is good enough."""


class _Search:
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
        self.evaluations, self.loss, self.error = 0, math.inf, math.inf
        self.best = start
        self.evaluation: Evaluation
        self.score(start)

    def score(self, parameters: Floats) -> tuple[float, Floats]:
        """Return the loss per row and its gradient, and keep the best point."""
        evaluation, n_rows = (
            self.likelihood.evaluate(parameters, self.budget),
            self.likelihood.n_rows,
        )
        self.evaluations += 1
        free = parameters[self.free]
        loss = (self.l2 / 2 * float(free @ free) - evaluation.log_likelihood) / n_rows
        gradient = ((evaluation.seen - evaluation.expected)[self.free] + self.l2 * free) / n_rows
        error = float(np.abs(gradient / self.uses).max(initial=0.0))
        level = loss <= self.loss + 1e-12 * abs(loss)
        if loss < self.loss or (level and error < self.error):
            self.best, self.loss, self.error, self.evaluation = parameters, loss, error, evaluation
        return loss, gradient

    @property
    def finished(self) -> bool:
        floor = self.evaluation.error
        return self.error <= max(self.tol - floor, floor / 2)

    def run(self) -> None:
        try:
            while not self.finished:
                before = self.loss
                self.descend()
                if not self.loss < before:
                    return
        except _Done:
            pass
        except ResourceLimitError:
            if self.budget.remaining > 0:
                raise

    def descend(self) -> None:
        from scipy.optimize import minimize  # slow to import, and only needed here

        origin, counts = self.best, abs(self.evaluation.seen) + abs(self.evaluation.expected)
        curvature = self.typical_scale * (counts[self.free] + 1) / 2 + self.l2
        units = np.sqrt(self.likelihood.n_rows / curvature)

        def scaled_score(step: Floats) -> tuple[float, Floats]:
            if self.finished or self.budget.remaining <= 0:
                raise _Done
            parameters = origin.copy()
            parameters[self.free] += units * step
            loss, gradient = self.score(parameters)
            return loss, units * gradient

        self.budget.report(f"fitting: marginals within {self.error:.1g}")
        settings = {"maxiter": _STEPS_PER_SCALING, "maxcor": _HISTORY, "ftol": 0, "gtol": 0}
        minimize(scaled_score, np.zeros(len(units)), jac=True, method="L-BFGS-B", options=settings)
