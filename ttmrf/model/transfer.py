"""Z as a product B1 ... Bn of transfer matrices, one for each variable.

With each factor l written as a train of cores G_l, A_k[x] is the Kronecker product over l of
G_l,k[x], and B_k is its sum over x. So B_k has one mode per factor, and ranks of at most the number
of states. It is the identity on every factor that does not involve variable k.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ttmrf._core.budget import Budget
from ttmrf._typing import Floats
from ttmrf.model.factor_trains import FactorTrain, model_factors
from ttmrf.model.model import Model
from ttmrf.tt.checks import check_room
from ttmrf.tt.cores import log_abs
from ttmrf.tt.matrix import TTMatrix


@dataclass(frozen=True)
class Transfer:
    """A[x] = exp(log_scale) weights[x] times the Kronecker product of ``slices[mode][x]``."""

    n_modes: int
    weights: Floats
    log_scale: float
    slices: dict[int, Floats]  # (n_states, n_rows, n_columns), by increasing mode
    passing: dict[int, int]  # the sizes of the identities on other modes, where not 1
    tables: dict[int, int]  # {mode: factor} for the factors whose table is here

    def matrix(self) -> TTMatrix:
        """Return B, whose bond carries the state."""
        n_states, cores = len(self.weights), {}
        if not self.slices:
            log_scale = self.log_scale + log_abs(self.weights.sum())
            return TTMatrix.adopt(self.n_modes, {}, self.passing, log_scale)
        first, last = min(self.slices), max(self.slices)
        for mode, slices in self.slices.items():
            if mode == first:
                core = (slices * self.weights[:, None, None]).transpose(1, 2, 0)[None]
                core = core.sum(axis=3, keepdims=True) if mode == last else core
            elif mode == last:
                core = slices[..., None]
            else:
                core = slices[..., None] * _selector(1, n_states)[:, :, None]
            cores[mode] = np.ascontiguousarray(core)
        return TTMatrix.adopt(self.n_modes, cores, self.passing, self.log_scale)


def transfer_matrices(model: Model) -> list[TTMatrix]:
    """Return B1 ... Bn, whose product is Z: one exact TTMatrix per variable, in the model's order.

    They have one mode per factor, arranged so that factors which share a variable lie close.

    >>> from ttmrf.tt import rounded_product
    >>> model = Model.from_ising(0, {(0, 1): 1, (1, 2): 1}, sign=-1)
    >>> math.isclose(rounded_product(transfer_matrices(model)).value, 8 * math.cosh(1) ** 2)
    True
    """
    return [step.matrix() for step in transfers(model.n_states, model_factors(model))]


def transfers(
    n_states: Sequence[int], factors: list[FactorTrain], budget: Budget | None = None
) -> Iterator[Transfer]:
    """Yield the transfer of each step in turn."""
    incident: list[list[int]] = [[] for _ in n_states]
    for number, factor in enumerate(factors):
        for step in factor.steps:
            incident[step].append(number)
    mode_of = _lay_out(factors, incident)
    open_sizes: dict[int, int] = {}
    for step, size in enumerate(n_states):
        energies, slices, tables = np.zeros(size), {}, {}
        for number in sorted(incident[step], key=mode_of.__getitem__):
            factor, mode = factors[number], mode_of[number]
            if len(factor.steps) == 1:
                energies += factor.energies
                continue
            check_room(
                2 * size * size * factor.energies.size // factor.energies.shape[factor.middle],
                f"a core of transfer matrix {step}",
                "use another method",
                budget,
            )
            position, n_rows = factor.steps.index(step), open_sizes.pop(mode, 1)
            if position < factor.middle:
                slices[mode] = _selector(n_rows, size)
            elif position > factor.middle:
                slices[mode] = _checker(n_rows, size)
            else:
                least, slices[mode] = _weights(factor.middle_core.transpose(1, 0, 2))
                energies += least
                tables[mode] = number
        (least,), weights = _weights(energies[None, None])
        log_scale = -float(least) if least < math.inf else 0.0
        yield Transfer(
            max(len(factors), 1), weights[0, 0], log_scale, slices, open_sizes.copy(), tables
        )
        open_sizes |= {mode: core.shape[2] for mode, core in slices.items() if core.shape[2] > 1}


def _weights(energies: Floats) -> tuple[Floats, Floats]:
    """Return each matrix's least energy and its weights relative to that, safe from underflow."""
    least = energies.min(axis=(1, 2))
    return least, np.exp(np.where(least < np.inf, least, 0.0)[:, None, None] - energies)


@lru_cache(maxsize=32)
def _selector(n_rows: int, n_states: int) -> Floats:
    """Return the slices that append the state to those recorded in the bond."""
    return np.eye(n_rows * n_states).reshape(n_rows, n_states, -1).transpose(1, 0, 2)


@lru_cache(maxsize=32)
def _checker(n_rows: int, n_states: int) -> Floats:
    """Return the slices that match the state with the first of those expected by the bond."""
    return np.eye(n_rows).reshape(n_rows, n_states, -1).transpose(1, 0, 2)


def _lay_out(factors: list[FactorTrain], incident: list[list[int]]) -> list[int]:
    """Return each factor's mode: next to the open factors that share its first variable."""
    following = {-1: -1}  # a circular list, headed by -1
    frontier = [-1]
    for step, numbers in enumerate(incident):
        new = [number for number in numbers if factors[number].steps[0] == step]
        met = [frontier.index(number) for number in numbers if factors[number].steps[0] < step]
        place = max(met, default=len(frontier) - 1)
        for number in sorted(new, key=lambda number: factors[number].steps[-1]):
            following[number], following[frontier[place]] = following[frontier[place]], number
            frontier.insert(place + 1, number)
        for number in numbers:
            if factors[number].steps[-1] == step:
                frontier.remove(number)
    mode_of, current = [0] * len(factors), following[-1]
    for mode in range(len(factors)):
        mode_of[current], current = mode, following[current]
    return mode_of
