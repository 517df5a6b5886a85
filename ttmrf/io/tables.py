"""Models that are plain tables of weights, as the text formats hold them."""

import numpy as np

from ttmrf._typing import Bools, Floats, Ints
from ttmrf.model.arrays import FactorArrays, running_total
from ttmrf.model.blocks import ROW_SUM_TOLERANCE
from ttmrf.model.variables import Variables


def table_factors(
    names: Variables, scope_start: Ints, scope: Ints, table_start: Ints, energies: Floats
) -> FactorArrays:
    """Return factors that each have a table of their own."""
    count = len(scope_start) - 1
    return FactorArrays(
        names.n_states,
        scope_start,
        scope.astype(np.int32),
        np.arange(count, dtype=np.int64),
        np.ones(count),
        np.zeros(count, np.bool_),
        table_start,
        energies,
    )


def row_sums(arrays: FactorArrays) -> tuple[Floats, Ints]:
    """Sum each untied table's weights over its last axis; also return each factor's first row."""
    widths = np.ones(arrays.n_factors, np.int64)
    has_axes = arrays.orders > 0
    widths[has_axes] = arrays.n_states[arrays.scope[arrays.scope_start[1:][has_axes] - 1]]
    n_rows = np.diff(arrays.table_start) // widths
    with np.errstate(over="ignore"):
        weights = np.exp(-arrays.energies)
        sums = np.add.reduceat(weights, running_total(np.repeat(widths, n_rows))[:-1])
    return sums, running_total(n_rows)[:-1]


def are_conditional(arrays: FactorArrays) -> Bools:
    """Return which untied tables are distributions of their last variable."""
    sums, first_rows = row_sums(arrays)
    worst = np.maximum.reduceat(np.abs(sums - 1), first_rows)
    return (worst <= ROW_SUM_TOLERANCE) & (arrays.orders > 0)
