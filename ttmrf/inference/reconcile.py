"""Combine what several engines say about one graph into one estimate."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ttmrf._core.budget import Budget
from ttmrf._core.graph import Graph
from ttmrf.inference.engine import Task
from ttmrf.inference.estimate import Estimate, Want

QUICK_BOUNDS = 0.25  # seconds


def reconcile(estimates: Sequence[Estimate], task: Task, method: str) -> tuple[Estimate, int]:
    """Return the most accurate estimate, with everyone's bounds, and its place in the list.

    Under a ``method`` other than "auto" the bounds limit its error, but leave its value alone.
    They cannot give samples, so for those too any engine's estimate comes first.
    """
    lower = max(estimate.bounds[0] for estimate in estimates)
    upper = min(estimate.bounds[1] for estimate in estimates)
    if upper == -math.inf:
        return Estimate(estimates[-1].method, upper, 0.0, (upper, upper)), len(estimates) - 1

    def contradicted(estimate: Estimate) -> bool:
        return max(lower - estimate.log_z, estimate.log_z - upper) > estimate.error

    def telling(estimate: Estimate) -> bool:
        return estimate.error < upper - lower and not contradicted(estimate)

    def rank(place: int) -> tuple[bool, bool, bool, float, float]:
        estimate = estimates[place]
        unasked = estimate.method == "bounds" and (method != "auto" or task.sampling_seconds > 0)
        # Among errors that say nothing, the beam with the best lower bound has found most weight.
        leads = estimate.method == "beam" and estimate.bounds[0] == lower
        vague = not telling(estimate)
        return unasked, vague, vague and not leads, task.error_of(estimate), estimate.error

    place = min(reversed(range(len(estimates))), key=rank)
    best = estimates[place]
    log_z = min(max(best.log_z, lower), upper) if method == "auto" else best.log_z
    error = max(log_z - lower, upper - log_z) if log_z > -math.inf else math.inf
    return replace(
        best,
        log_z=log_z,
        error=min(error, best.error) if telling(best) else error,
        bounds=(lower, upper),
        marginal_error=1.0 if contradicted(best) else best.marginal_error,
    ), place


def all_bounds(graph: Graph, estimate: Estimate, budget: Budget) -> tuple[float, float]:
    """Return bounds on log Z that also hold the estimate, computing those that it lacks."""
    from ttmrf.inference.bounds import bound_log_z  # most queries never need its kernels

    more = bound_log_z(graph, Want.LOG_Z, budget.share(QUICK_BOUNDS)).bounds
    lower, upper = max(estimate.bounds[0], more[0]), min(estimate.bounds[1], more[1])
    return min(lower, estimate.log_z), max(upper, estimate.log_z)
