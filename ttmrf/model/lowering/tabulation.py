"""An equivalent model that has only tables, for formats and libraries that know nothing else."""

import itertools
from collections.abc import Hashable, Iterable

import numpy as np

from ttmrf.errors import ResourceLimitError
from ttmrf.model.arrays import FactorArrays, running_total
from ttmrf.model.lowering.lowered import Lowered
from ttmrf.model.model import Model
from ttmrf.model.variables import Variables


def tabulated(model: Model, largest_table: int = 2**16, minimising: bool = False) -> Model | None:
    """Return a model of tables that gives ``model`` when its added variables are summed out.

    Structured factors of up to ``largest_table`` entries become one table, and larger ones a chain
    over hidden variables, which come last. With ``minimising`` the hidden states are a function
    of the others, so that MAP is kept too; the answer is None if a noisy factor rules that out.
    Raises ResourceLimitError if a factor fits neither way.
    """
    arrays, n = model.arrays, model.n_variables
    if not arrays.structured:
        return model
    lowered = Lowered(arrays, np.full(n, -1), minimising=minimising, small=largest_table)
    if not lowered.exact:
        return None
    if lowered.unverified:
        raise ResourceLimitError(lowered.caveat)
    tables = _as_arrays(lowered)
    result = Model.from_arrays(_extended(model.names, tables.n_states[n:].tolist()), tables)
    result.grid_shape = model.grid_shape if result.n_variables == n else None
    return result


def _as_arrays(lowered: Lowered) -> FactorArrays:
    """Leave out the emptied factors, and the hidden variables that have one state."""
    source, arrays = lowered.source, lowered.arrays
    kept = source.n_states > 1
    kept[: len(arrays.n_states)] = True
    factors = np.setdiff1d(np.arange(source.n_factors), list(lowered.moved))
    owner = np.repeat(np.arange(source.n_factors), np.diff(source.scope_start))
    orders = np.bincount(owner[kept[source.scope]], minlength=source.n_factors)
    starts, first, function = np.unique(
        source.table_start[factors], return_index=True, return_inverse=True
    )
    sizes = np.diff(source.entry_start)[factors[first]]
    table_start = running_total(sizes)
    is_cpt = np.append(arrays.is_cpt, np.zeros(source.n_factors - arrays.n_factors, bool))
    links = np.array(lowered.ends_in_child, int)
    is_cpt[links] = kept[source.scope[source.scope_start[links + 1] - 1]]
    return FactorArrays(
        source.n_states[kept],
        running_total(orders[factors]),
        (kept.cumsum() - 1)[source.scope[kept[source.scope]]].astype(np.int32),
        function,
        lowered.scale[factors],
        is_cpt[factors],
        table_start,
        source.energies[np.repeat(starts - table_start[:-1], sizes) + np.arange(table_start[-1])],
    )


def _extended(names: Variables, hidden: list[int]) -> Variables:
    if not hidden:
        return names
    spec: dict[Hashable, int | Iterable[Hashable]] = {
        name: names.states(i) for i, name in enumerate(names.names)
    }
    numbered = isinstance(names.names, range)
    fresh = (i if numbered else f"hidden_{i}" for i in itertools.count())
    spec.update(list(zip((name for name in fresh if name not in spec), hidden, strict=False)))
    return Variables(spec)
