"""toulbar2 and alpha-expansion on a ttmrf model. Only their solving is timed."""

import math
import multiprocessing
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import ttmrf
from benchmarks.measure import timed

_DECIMALS = 9
_GRACE_SECONDS = 10  # for building the model, and for preprocessing that ignores the limit


class Run(NamedTuple):
    energy: float
    gap: float
    seconds: float

    @property
    def proven(self) -> bool:
        return self.gap <= 1e-6


def toulbar2(model: ttmrf.Model, limit: int, below: float | None = None) -> Run:
    """Return the better of a default run and one with VAC.

    toulbar2 has no k-best search, so with ``below`` it lists every labelling under that energy.
    """
    runs = [Run(math.inf, math.inf, limit)]
    for vac in (True, False):
        # Its state is global and it may crash or overrun, so each setting gets a process.
        with multiprocessing.Pool(1) as pool, suppress(multiprocessing.TimeoutError):
            job = pool.apply_async(_quickest, (model, vac, limit, below))
            runs.append(job.get(limit + _GRACE_SECONDS))
        if runs[-1].proven:
            limit = min(limit, math.ceil(runs[-1].seconds))
    return min(runs, key=lambda run: (0, run.seconds) if run.proven else (1, run.energy))


def _quickest(model: ttmrf.Model, vac: bool, limit: int, below: float | None) -> Run:
    runs = [_solve(model, vac, limit, below)]
    while len(runs) < 3 and runs[0].seconds < 0.2:
        runs.append(_solve(model, vac, limit, below))
    return min(runs, key=lambda run: run.seconds)


def _solve(model: ttmrf.Model, vac: bool, limit: int, below: float | None) -> Run:
    import pytoulbar2

    network = pytoulbar2.CFN(below, resolution=_DECIMALS, vac=int(vac))
    network.Option.FullEAC = network.Option.vacValueHeuristic = vac
    for variable, n_states in enumerate(model.n_states):
        network.AddVariable(f"x{variable}", range(n_states))
    for factor in range(model.n_factors):
        scope = model.arrays.scope_of(factor).tolist()
        network.AddFunction(scope, model.factor_energies(factor).ravel().tolist())
    answer, started = None, time.perf_counter()
    with suppress(network.SolverOut):
        answer = network.Solve(timeLimit=limit, allSolutions=0 if below is None else 10**6)
    seconds = time.perf_counter() - started
    if answer is None:
        return Run(math.inf, math.inf, seconds)
    energy = model.energy(answer[0] if below is None else network.CFN.solution())
    finished = seconds < 0.95 * limit
    return Run(energy, 0.0 if finished else max(energy - network.GetDDualBound(), 2e-6), seconds)


def alpha_expansion(model: ttmrf.Model, shape: tuple[int, int]) -> Run:
    """Run PyMaxflow on a grid whose pixels' factors come first, and whose edges are all alike."""
    from maxflow.fastmin import aexpansion_grid

    arrays = model.arrays
    first_entries = arrays.table_start[arrays.function[: model.n_variables]]
    unary = arrays.energies[first_entries[:, None] + np.arange(model.n_states[0])]
    pairwise = model.factor_energies(model.n_factors - 1)
    run = timed(lambda: aexpansion_grid(unary.reshape(*shape, -1), pairwise), 3, 1.0)
    return Run(model.energy(run.value.ravel()), math.inf, run.seconds)
