"""From a model and its evidence to the plain graph that engines see, and back."""

import numpy as np

from ttmrf._core.graph import Graph
from ttmrf._core.reduction import Reduction
from ttmrf._typing import Floats, Ints
from ttmrf.model.arrays import FactorArrays


class Prepared:
    """Evidence applied, impossible states pruned and structured factors lowered to tables.

    ``observed`` has each variable's state index, or -1. ``graph`` is None if pruning alone shows
    that no labelling is possible. ``order_hints`` are elimination orders of ``graph`` that its
    lowered factors were built for.
    """

    def __init__(self, arrays: FactorArrays, observed: Ints) -> None:
        self.arrays = arrays
        state_start = arrays.state_start
        source = Graph(
            arrays.n_states,
            np.zeros(state_start[-1]),
            arrays.scope_start,
            arrays.scope,
            arrays.table_start[arrays.function],
            arrays.energies,
        )
        alive = np.repeat(observed < 0, arrays.n_states)
        seen = np.flatnonzero(observed >= 0)
        alive[state_start[seen] + observed[seen]] = True
        self._reduction = Reduction(source, alive, arrays.scale)
        self.graph = self._reduction.graph
        self.order_hints: list[Ints] = []

    @property
    def variable_map(self) -> Ints:
        """Each model variable's index in ``graph``, or -1 where only one state is possible."""
        return self._reduction.variable_map

    def states(self, rows: Ints) -> Ints:
        """Turn rows of the graph's states into rows of the model's."""
        return self._reduction.expand_states(rows)

    def marginals(self, marginals: Floats) -> Floats:
        """Turn the graph's marginals into the model's, laid out by ``arrays.state_start``."""
        return self._reduction.expand_marginals(marginals)

    def factor_marginals(self, marginals: Floats, factor_marginals: Floats) -> "FactorMarginals":
        """Turn the graph's variable and factor marginals into those of the model's factors."""
        flat = self._reduction.expand_factor_marginals(marginals, factor_marginals)
        return FactorMarginals(self.arrays, flat, self._reduction.source.entry_start)


class FactorMarginals:
    """The distribution of each model factor's scope: ``flat[start[f]:start[f + 1]]`` for f."""

    def __init__(self, arrays: FactorArrays, flat: Floats, start: Ints) -> None:
        self.arrays, self.flat, self.start = arrays, flat, start

    def table(self, factor: int) -> Floats:
        """Return one factor's marginal, with an axis per variable of its scope."""
        entries = self.flat[self.start[factor] : self.start[factor + 1]]
        return entries.reshape(self.arrays.shape_of(factor))

    def mean_energy(self) -> float:
        """Return the expected energy of the model."""
        arrays, sizes = self.arrays, np.diff(self.start)
        shift = arrays.table_start[arrays.function] - self.start[:-1]
        energies = arrays.energies[np.repeat(shift, sizes) + np.arange(len(self.flat))]
        weights = self.flat * np.repeat(arrays.scale, sizes)
        return float(weights @ np.where(energies == np.inf, 0.0, energies))
