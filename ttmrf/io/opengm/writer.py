"""Write a model, or a labelling, as OpenGM does."""

import math
from collections.abc import Iterator
from typing import IO, NamedTuple

import h5py
import numpy as np

from ttmrf._typing import Floats, Ints, Shape
from ttmrf.errors import FormatError
from ttmrf.io import export
from ttmrf.io.opengm import ids, records
from ttmrf.model.arrays import FactorArrays, equal_rows, scaled
from ttmrf.model.model import Model
from ttmrf.model.structured import Factor

_FLOAT64 = 1  # the header's code for the type of the values


class _Batch(NamedTuple):
    """Factors of one kind and shape whose scopes sort alike, since OpenGM needs them ascending."""

    kind: Factor | None
    shape: Shape  # before sorting
    axes: Ints
    factors: Ints
    scopes: Ints  # sorted
    distinct: Ints  # one factor for each distinct function and scale
    which: Ints  # each factor's place among those


def write(model: Model, stream: IO[bytes], group: str) -> None:
    if not group.strip("/.") or "\0" in group:
        raise FormatError(f"{group!r} cannot be the name of a group")
    arrays = _with_known_kinds(model)
    listed = np.empty(3 * arrays.n_factors + len(arrays.scope), np.uint64)
    slots: dict[int, tuple[list[np.ndarray], list[Floats]]] = {}
    counts: dict[int, int] = {}
    n_entries = 0
    for batch in _batches(arrays):
        record = _formula(arrays, batch)
        n_entries += record[2].size if record else len(batch.distinct) * math.prod(batch.shape)
        export.check_entries(n_entries)
        function_id, indices, values = record or _explicit(arrays, batch)
        slot = slots.setdefault(function_id, ([], []))
        slot[0].append(np.tile(np.array(indices, np.uint64), len(values)))
        slot[1].append(values.ravel())
        at = arrays.scope_start[batch.factors] + 3 * batch.factors
        listed[at] = counts.get(function_id, 0) + batch.which
        listed[at + 1], listed[at + 2] = list(slots).index(function_id), len(batch.shape)
        listed[at[:, None] + 3 + np.arange(len(batch.shape))] = batch.scopes
        counts[function_id] = counts.get(function_id, 0) + len(values)
    pairs = list(counts.items()) or [(ids.EXPLICIT, 0)]
    header = [2, 0, len(arrays.n_states), arrays.n_factors, len(pairs), *np.ravel(pairs), _FLOAT64]
    with h5py.File(stream, "w") as file:
        out = file.create_group(group)
        out["header"] = np.array(header, np.uint64)
        out["numbers-of-states"] = arrays.n_states.astype(np.uint64)
        for function_id, (all_indices, all_values) in slots.items():
            out[f"function-id-{function_id}/indices"] = np.concatenate(all_indices)
            out[f"function-id-{function_id}/values"] = np.concatenate(all_values)
        if arrays.n_factors:
            out["factors"] = listed


def write_labelling(stream: IO[bytes], state: Ints, energy: float, bound: float) -> None:
    """Write a result file, as OpenGM's solvers do."""
    with h5py.File(stream, "w") as file:
        file["states"] = state.astype(np.uint64)
        file["values"], file["bounds"] = [energy], [bound]


def _batches(arrays: FactorArrays) -> Iterator[_Batch]:
    for kind, shape, factors, scopes in arrays.groups():
        for members, axes in _alike(scopes):
            own = factors[members]
            keys = arrays.scale[own] if kind is not None else arrays.function[own]
            if kind is None and (arrays.scale[own] != 1).any():
                keys = keys + 1j * arrays.scale[own]
            _, first, which = np.unique(keys, return_index=True, return_inverse=True)
            yield _Batch(kind, shape, axes, own, scopes[members][:, axes], own[first], which)


def _alike(scopes: Ints) -> Iterator[tuple[Ints | slice, Ints]]:
    """Yield the rows that one permutation sorts, with that permutation."""
    if (scopes[:, 1:] > scopes[:, :-1]).all():
        yield slice(None), np.arange(scopes.shape[1])
        return
    axes = np.argsort(scopes, axis=1)
    for members in equal_rows(axes):
        yield members, axes[members[0]]


def _formula(arrays: FactorArrays, batch: _Batch) -> records.Record | None:
    if batch.kind is None:
        return None
    shape = tuple(batch.shape[axis] for axis in batch.axes)
    return records.encode(batch.kind, shape, batch.axes, arrays.scale[batch.distinct])


def _explicit(arrays: FactorArrays, batch: _Batch) -> records.Record:
    size = math.prod(batch.shape)
    first_fastest = np.arange(size).reshape(batch.shape).transpose(batch.axes).ravel("F")
    if batch.kind is None:
        starts = arrays.table_start[arrays.function[batch.distinct]]
        tables = arrays.energies[starts[:, None] + first_fastest]
    else:
        tables = batch.kind.table(batch.shape).ravel()[None, first_fastest]
    scales = arrays.scale[batch.distinct, None]
    indices = [len(batch.shape), *(batch.shape[axis] for axis in batch.axes)]
    return ids.EXPLICIT, indices, scaled(tables, scales) if (scales != 1).any() else tables


def _with_known_kinds(model: Model) -> FactorArrays:
    """Replace the large factors that OpenGM has no type for by chains of small tables."""
    arrays = model.arrays
    foreign = np.zeros(arrays.n_factors, bool)
    large = np.flatnonzero((arrays.function < 0) & (arrays.orders > 2))
    some = arrays.select(large)
    for batch in _batches(some):
        if math.prod(batch.shape) > 2**16 and _formula(some, batch) is None:
            foreign[large[batch.factors]] = True
    if not foreign.any():
        return arrays
    chains = export.only_tables(Model.from_arrays(model.names, arrays.select(foreign))).arrays
    return FactorArrays.concatenate(chains.n_states, [arrays.select(~foreign), chains])
