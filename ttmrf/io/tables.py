"""Models that are plain tables of weights, as the text formats hold them."""

import numpy as np

from ttmrf._core.opengm_records import to_c_order
from ttmrf._typing import Bools, Floats, Ints
from ttmrf.io import limits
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


def from_first_fastest(arrays: FactorArrays) -> Floats:
    """Return the energies of untied tables that were stored with their first axis fastest."""
    firsts = arrays.scope_start[:-1]
    shapes = np.insert(arrays.n_states[arrays.scope], firsts, arrays.orders).astype(np.uint64)
    energies, starts = arrays.energies.copy(), firsts + np.arange(arrays.n_factors)
    to_c_order(energies, shapes, starts, arrays.table_start, limits.MAX_TABLE_ORDER)
    return energies


def one_table_per_child(arrays: FactorArrays) -> bool:
    """Return whether each variable comes last in exactly one scope, and no scope is empty."""
    children = arrays.scope[arrays.scope_start[1:][arrays.orders > 0] - 1]
    return len(np.unique(children)) == arrays.n_factors == len(arrays.n_states)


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
