"""Sums as published by Novikov et al. (2014): Z = B1 ... Bn, rounded after each matrix."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ttmrf._blas import serial_blas
from ttmrf._core.budget import Budget
from ttmrf._core.graph import Graph
from ttmrf._typing import Floats, Ints
from ttmrf.inference.estimate import Estimate, Want
from ttmrf.model.factor_trains import FactorTrain, graph_factors
from ttmrf.model.transfer import Transfer, transfers
from ttmrf.tt.checks import check_accuracy, check_room
from ttmrf.tt.product import RowVector

_Site = tuple[Floats | None, Floats | None, Floats | None]  # forward core, slices, backward core


def run_sequential(
    graph: Graph,
    want: Want,
    tol: float,
    max_rank: int | None,
    budget: Budget,
    order: Ints | Sequence[int] | None = None,
) -> Estimate | None:
    """Multiply in ``order``, by default the graph's own, rounding each step at tol / n.

    The errors are the paper's bounds. That on log Z is infinite once the bound on Z reaches the
    estimate, which then proves nothing even if it is zero. Returns None if time runs out, and
    raises ResourceLimitError if memory does.
    """
    variables = np.arange(graph.n_variables) if order is None else np.asarray(order)
    try:
        with serial_blas:
            return _Run(graph, variables, tol, max_rank, budget).estimate(want)
    except TimeoutError:
        return None


class _Run:
    def __init__(
        self, graph: Graph, order: Ints, tol: float, max_rank: int | None, budget: Budget
    ) -> None:
        self.graph, self.order, self.budget = graph, order, budget
        self.tol, self.max_rank = tol / max(len(order), 1), check_accuracy(tol, max_rank)
        self.factors = graph_factors(graph, np.argsort(order).tolist())
        self.n_held = 0  # entries of the stored messages

    def estimate(self, want: Want) -> Estimate:
        vector, ranks, stored = RowVector(), [], []
        for transfer in transfers(
            self.graph.n_states[self.order].tolist(), self.factors, self.budget
        ):
            following = self.step(vector, transfer, forwards=True)
            if want > Want.LOG_Z:
                stored.append((vector, transfer))
                self.hold(vector, following, transfer)
            vector = following
            ranks.append(vector.max_rank)
        log_z = vector.log_norm - self.graph.constant
        ratio = _ratio(vector.log_error_bound, vector) if log_z > -math.inf else math.inf
        if vector.log_error_bound == -math.inf or self.graph.constant == math.inf:
            ratio = 0.0
        error = -math.log1p(-ratio) if ratio < 1 else math.inf
        if want == Want.LOG_Z:
            return Estimate("sequential", log_z, error, ranks=np.array(ranks, np.int64))
        marginals, factor_marginals, backward = self.marginals(stored, want)
        # Any sum of entries of a local table is within the two passes' bounds together.
        ratio = _ratio(np.logaddexp(vector.log_error_bound, backward.log_error_bound), vector)
        return Estimate(
            "sequential",
            log_z,
            error,
            marginals=marginals,
            factor_marginals=factor_marginals,
            marginal_error=2 * ratio / (1 - 2 * ratio) if ratio < 0.25 else 1.0,
            ranks=np.array(ranks, np.int64),
        )

    def step(self, vector: RowVector, transfer: Transfer, forwards: bool) -> RowVector:
        if self.budget.remaining == 0:
            raise self.budget.interruption or TimeoutError()
        matrix = transfer.matrix() if forwards else transfer.matrix().T
        rest = self.budget.share(memory=self.budget.memory - 8 * self.n_held)
        return vector.times(matrix, self.tol, self.max_rank, rest)

    def hold(self, before: RowVector, after: RowVector, transfer: Transfer) -> None:
        shared = set(map(id, before.cores))
        self.n_held += sum(core.size for core in after.cores if id(core) not in shared)
        self.n_held += sum(transfer.slices[mode].size for mode in transfer.tables)
        self.n_held += 8 * len(after.cores)
        check_room(self.n_held, "the stored messages", "raise tol or lower max_rank", self.budget)

    def marginals(
        self, stored: list[tuple[RowVector, Transfer]], want: Want
    ) -> tuple[Floats, Floats | None, RowVector]:
        """Sweep back; P(x) at step k is proportional to B1 ... A_k[x] ... Bn."""
        graph, backward = self.graph, RowVector()
        marginals = np.empty(graph.state_start[-1])
        n_entries = int(graph.entry_start[-1]) if want == Want.FACTORS else 0
        check_room(self.n_held + n_entries, "the marginals", "ask for fewer", self.budget)
        tables = np.empty(n_entries)
        for variable in self.order[::-1].tolist():
            forward, transfer = stored.pop()
            sites = _sites(forward, transfer, backward)
            lefts = _environments(sites.values(), transfer.weights)
            weights = lefts[-1].ravel() * forward.sign * backward.sign
            start, stop = graph.state_start[variable : variable + 2]
            marginals[start:stop] = _normalised(weights)
            if want == Want.FACTORS and transfer.tables:
                mirrored = [_mirrored(site) for site in reversed(sites.values())]
                signs = np.full(len(weights), float(forward.sign * backward.sign))
                rights = _environments(mirrored, signs)[::-1]
                for k, (mode, site) in enumerate(sites.items()):
                    if mode in transfer.tables:
                        factor = transfer.tables[mode]
                        start, stop = graph.entry_start[factor : factor + 2]
                        table = _open_site(lefts[k], site, rights[k + 1])
                        tables[start:stop] = _normalised(
                            _in_scope_order(table, self.factors[factor])
                        )
            backward = self.step(backward, transfer, forwards=False)
        return marginals, tables if want == Want.FACTORS else None, backward


def _ratio(log_bound: float, estimate: RowVector) -> float:
    """Return a bound on Z as a share of its estimate, or 1 if it is no smaller."""
    if estimate.sign <= 0 or estimate.log_norm == -math.inf:
        return 1.0
    return math.exp(min(log_bound - estimate.log_norm, 0.0))


def _normalised(weights: Floats) -> Floats:
    """Return probabilities. Rounding can leave weights negative, or none positive."""
    weights = np.maximum(weights, 0.0)
    total = weights.sum()
    return weights / total if total > 0 else np.full(len(weights), 1 / len(weights))


def _sites(forward: RowVector, transfer: Transfer, backward: RowVector) -> dict[int, _Site]:
    before = dict(zip(forward.modes, forward.cores, strict=True))
    after = dict(zip(backward.modes, backward.cores, strict=True))
    return {
        mode: (before.get(mode), transfer.slices.get(mode), after.get(mode))
        for mode in sorted({*before, *transfer.slices, *after})
    }


def _mirrored(site: _Site) -> _Site:
    before, slices, after = site
    return None if before is None else before.T, slices, None if after is None else after.T


def _absorb(environment: Floats, core: Floats | None) -> Floats:
    """Contract (x, other, bond) with a core, giving (x, other, state, next bond)."""
    if core is None:
        return environment[:, :, None, :]
    shape = (*environment.shape[:2], *core.shape[1:])
    return (environment.reshape(-1, len(core)) @ core.reshape(len(core), -1)).reshape(shape)


def _environments(sites: Iterable[_Site], weights: Floats) -> list[Floats]:
    """Return the contraction before each site and after the last: (x, backward, forward)."""
    environments = [weights[:, None, None]]
    for before, slices, after in sites:
        half = _absorb(environments[-1], before)
        if slices is not None:
            half = slices.transpose(0, 2, 1)[:, None] @ half
        half = half.reshape(len(half), -1, half.shape[3])
        environments.append(half if after is None else after.reshape(half.shape[1], -1).T @ half)
    return environments


def _open_site(left: Floats, site: _Site, right: Floats) -> Floats:
    """Return the weight of each (x, row, column) of a site's slices."""
    before, slices, after = site
    rows = _absorb(left, before)
    columns = _absorb(right.transpose(0, 2, 1), None if after is None else after.T)
    return slices * np.einsum("xbia,xajb->xij", rows, columns)


def _in_scope_order(table: Floats, factor: FactorTrain) -> Floats:
    table = table.transpose(1, 0, 2).reshape(factor.energies.shape)
    return table.transpose(np.argsort(factor.axes)).ravel()
