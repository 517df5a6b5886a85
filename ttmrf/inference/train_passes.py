"""One run of the forward and backward passes, and how far its answer can be trusted."""

import math
import sys
from dataclasses import dataclass

import numpy as np

from ttmrf._blas import serial_blas
from ttmrf._core.budget import Budget
from ttmrf._core.operators import Operators
from ttmrf._core.passes import Passes, Worker
from ttmrf._typing import Floats, Ints
from ttmrf.inference.estimate import Estimate, Want
from ttmrf.inference.pairs import run_both
from ttmrf.inference.train_plan import is_local

_WORTH_A_THREAD = 24_000  # modes of all windows, times the rank: about two milliseconds


@dataclass(frozen=True)
class TrainRun:
    """An estimate, with what the choice of the next run's setting depends on."""

    estimate: Estimate
    most_dropped: float  # the largest relative norm that one step rounded away
    largest_correction: float


def run_passes(
    operators: Operators, tol: float, max_rank: int, want: Want, budget: Budget
) -> TrainRun:
    """Return the two-sided estimate at one setting; raise one of ``TRAIN_FAILURES`` instead."""
    budget = budget.share()
    passes = Passes(operators, tol, max_rank, want, budget)
    memory = budget.memory * 3 // 8
    forward, backward = Worker(passes, True, memory), Worker(passes, False, memory)
    heavy = operators.schedule.n_slots * max_rank >= _WORTH_A_THREAD
    with serial_blas:
        forward.record_sides()
        run_both(forward.record_half, backward.record_half, budget, heavy)
        run_both(
            lambda: forward.cross_half(backward),
            lambda: backward.cross_half(forward),
            budget,
            heavy,
        )
        forward.cross_sides()
    return _judged(passes, operators)


def _judged(passes: Passes, operators: Operators) -> TrainRun:
    """Estimate the errors from the terms that the two-sided estimate cancelled.

    What is left of log Z's error is of second order: in the corrections, and in the dropped norms
    as cancellation magnifies them. A marginal's is of first order, and shows between its values
    on entering and on leaving the messages. The weights make the sums cover 99% of the true errors
    of some thousand runs on lattices, random graphs and Bayesian networks.
    """
    trace = passes.trace
    scales, corrections, dropped = trace["log_scale"][:, 0], trace["correction"], trace["dropped"]
    log_z = passes.log_scale + passes.log_middle + float((scales + corrections[:, 0]).sum())
    sizes = np.abs(corrections).ravel()
    total, squares = float(sizes.sum()) / 2, float(sizes @ sizes) / 2
    largest = float(sizes.max())
    lost = dropped[:, 0] ** 2 + dropped[:, 1] ** 2
    all_lost = float(lost.sum()) / 2
    magnified = min(float(lost @ np.minimum(trace["cancellation"], 1e100) ** 2) / 2, 1.0)
    rounding = sys.float_info.epsilon * (
        8 * abs(log_z) + 4 * abs(passes.log_scale) + 8 * operators.schedule.n_slots
    )
    # Under this much cancellation the corrections are rounding noise, which does not cancel.
    noisy = min(1e-14 * float(trace["cancellation"].max()), 1.0)
    if not is_local(operators.schedule):  # a long window can hide its cancellation inside itself
        noisy = max(noisy, math.exp(min(-14 - float(trace["log_overlap"].min()), 0.0)))
    error = squares + 0.3 * total**2 + (5e-4 + 3 * noisy) * total
    error += 0.5 * all_lost + all_lost**2 + 0.4 * magnified + rounding
    marginals, factor_marginals, marginal_error = passes.marginals, passes.factor_marginals, 1.0
    if marginals is not None and passes.early_marginals is not None:
        drift = float(np.fmax.reduce(np.abs(marginals - passes.early_marginals), initial=0.0))
        marginal_error = 3 * drift + 1.5 * min(math.sqrt(squares), 4 * largest)
        marginal_error += all_lost + 0.4 * magnified + noisy * total + 1e-13
        marginals = _distributions(marginals, operators.graph.state_start)
    if factor_marginals is not None:
        factor_marginals = _distributions(factor_marginals, operators.graph.entry_start)
        marginal_error *= 1.5
    if passes.went_negative:
        error, marginal_error = math.inf, 1.0
    ranks = trace["rank"].astype(np.int64)
    estimate = Estimate(
        "tt",
        log_z,
        error,
        marginals=marginals,
        factor_marginals=factor_marginals,
        marginal_error=marginal_error if marginal_error < 1 else 1.0,
        ranks=ranks,
    )
    return TrainRun(estimate, math.sqrt(lost.max()), largest)


def _distributions(values: Floats, starts: Ints) -> Floats:
    """Rounding can leave a probability just below zero: clip it, and renormalise."""
    if not values.size or values.min() >= 0:
        return values
    values = np.fmin(np.fmax(values, 1e-300), 1.0)
    return values / np.repeat(np.add.reduceat(values, starts[:-1]), np.diff(starts))
