"""The log likelihood of a model's tables, and its gradient."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ttmrf._core.budget import Budget
from ttmrf._core.graph import Graph
from ttmrf._typing import Floats, Ints
from ttmrf.errors import ResourceLimitError, ZeroProbabilityError
from ttmrf.inference.estimate import Estimate, Want
from ttmrf.inference.fitting.statistics import count_entries, find_gaps
from ttmrf.inference.options import Options
from ttmrf.inference.prepare import Prepared
from ttmrf.inference.table_plan import TablePlan, plan_tables
from ttmrf.inference.tables import sum_tables
from ttmrf.model.arrays import FactorArrays, running_total
from ttmrf.model.lowering.barren import barren_factors


class Evaluation(NamedTuple):
    log_likelihood: float
    seen: Floats  # how often the data takes each entry, times its scale; gaps count in shares
    expected: Floats  # how often the model would
    error: float  # of inference, on a probability


class Likelihood:
    """A function of parameters, one per table entry. They are its energies, except in a CPT."""

    def __init__(
        self, arrays: FactorArrays, rows: Ints, counts: Ints, places: Ints, options: Options
    ) -> None:
        self.arrays, self.n_rows = arrays, int(counts.sum())
        self.counts, self._fixed_energy = count_entries(arrays, rows, counts, places)
        self.gaps = [_Term(*gaps, options) for gaps in find_gaps(arrays, rows, counts)]
        self._find_cpt_rows()
        n = len(arrays.n_states)
        normalised = replace(arrays, energies=self.energies(arrays.energies))
        self.is_network = (
            len(barren_factors(normalised, np.zeros(n, bool))) == arrays.n_factors == n
        )
        """Whether this is a Bayesian network, whose Z is 1."""
        self._whole = _Term(arrays, np.full(n, -1), self.n_rows, options)

    def _find_cpt_rows(self) -> None:
        arrays = self.arrays
        cpts = np.flatnonzero(arrays.is_cpt & (arrays.function >= 0))
        width = np.zeros(len(arrays.table_start) - 1, np.int64)
        width[arrays.function[cpts]] = arrays.n_states[
            arrays.scope[arrays.scope_start[cpts + 1] - 1]
        ]
        sizes = np.diff(arrays.table_start)
        self._in_cpt = np.repeat(width > 0, sizes)
        self._row_sizes = np.repeat(width[width > 0], sizes[width > 0] // width[width > 0])
        self._row_starts = running_total(self._row_sizes)[:-1]

    def _by_row(self, reduction: np.ufunc, values: Floats) -> Floats:
        """Give each entry of a CPT the reduction of its row."""
        return reduction.reduceat(values[self._in_cpt], self._row_starts).repeat(self._row_sizes)

    def energies(self, parameters: Floats) -> Floats:
        """Return the tables' energies, with each row of a CPT shifted so that it sums to 1."""
        energies = parameters.copy()
        energies[self._in_cpt] -= self._by_row(np.minimum, energies)
        weights = np.exp(-energies, where=self._in_cpt, out=np.zeros(len(energies)))
        energies[self._in_cpt] += np.log(self._by_row(np.add, weights))
        return energies

    def frequencies(self) -> Floats:
        """Return the best energies of a network with no gaps. A row with no data is left alone."""
        totals = np.zeros(len(self.counts))
        totals[self._in_cpt] = self._by_row(np.add, self.counts)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(totals > 0, np.log(totals / self.counts), self.arrays.energies)

    def evaluate(self, parameters: Floats, budget: Budget) -> Evaluation:
        """Raises ResourceLimitError if the budget does not allow it."""
        energies = self.energies(parameters)
        used = self.counts != 0
        value = -float(self.counts[used] @ energies[used]) - self._fixed_energy
        seen, expected, error = self.counts.copy(), np.zeros(len(energies)), 0.0
        for term in self.gaps:
            log_z, shares, miss = term.evaluate(energies, budget)
            value, seen, error = value + log_z, seen + shares, max(error, miss)
        if not self.is_network:
            log_z, expected, miss = self._whole.evaluate(energies, budget)
            value, error = value - log_z, max(error, miss)
        surplus = self._by_row(np.add, seen - expected)
        expected[self._in_cpt] += surplus * np.exp(-energies[self._in_cpt])
        return Evaluation(value, seen, expected, error)


class _Term:
    """``weight`` times the log Z of a model on the tables being fitted. It is planned once."""

    def __init__(self, arrays: FactorArrays, observed: Ints, weight: float, options: Options):
        self.arrays, self.observed, self.weight, self.options = arrays, observed, weight, options
        self.tables = np.flatnonzero(arrays.function >= 0)
        self.needed = arrays.select(self.tables).scope
        self.sizes = np.diff(arrays.table_start)[arrays.function[self.tables]]
        self.offsets = np.arange(self.sizes.sum()) - running_total(self.sizes)[:-1].repeat(
            self.sizes
        )
        self.entries = (
            arrays.table_start[arrays.function[self.tables]].repeat(self.sizes) + self.offsets
        )
        self.scales = weight * arrays.scale[self.tables].repeat(self.sizes)
        self.plan: TablePlan | None = None

    def evaluate(self, energies: Floats, budget: Budget) -> tuple[float, Floats, float]:
        """Return the term, the expected count of each entry, and the error of a probability."""
        arrays = replace(self.arrays, energies=energies)
        prepared = Prepared(
            arrays, self.observed, self.needed, False, budget.memory, budget.remaining, False
        )
        estimate = None if prepared.graph is None else self._solve(prepared.graph, prepared, budget)
        if estimate is None or estimate.log_z == -np.inf:
            raise ZeroProbabilityError(
                "a row of the data is forbidden however its missing values are filled in; "
                "correct the row, or give the hard zeros some weight"
            )
        assert estimate.marginals is not None and estimate.factor_marginals is not None
        marginals = prepared.factor_marginals(estimate.marginals, estimate.factor_marginals)
        flat = marginals.flat[marginals.start[self.tables].repeat(self.sizes) + self.offsets]
        counts = np.bincount(self.entries, self.scales * flat, len(energies)).astype(
            float, copy=False
        )
        return self.weight * estimate.log_z, counts, estimate.marginal_error + prepared.error

    def _solve(self, graph: Graph, prepared: Prepared, budget: Budget) -> Estimate:
        self.plan = self.plan or plan_tables(
            graph, budget, Want.FACTORS, hints=prepared.order_hints
        )
        estimate = self.plan and sum_tables(graph, self.plan, Want.FACTORS, budget)
        if not estimate or estimate.error == np.inf:
            raise ResourceLimitError("the likelihood cannot be computed within the limits")
        return estimate
