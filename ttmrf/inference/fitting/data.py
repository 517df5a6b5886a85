"""Turn a user's data into distinct rows of state indices, with -1 where a value is missing."""

from typing import Any

import numpy as np

from ttmrf._typing import Ints
from ttmrf.errors import ModelError
from ttmrf.model.chain import distinct_rows
from ttmrf.model.values import as_floats
from ttmrf.model.variables import Variables, preview


def counted_rows(names: Variables, data: Any) -> tuple[Ints, Ints, Ints]:
    """Return the distinct rows, how often each occurs, and where it first does."""
    rows = _from_frame(names, data) if hasattr(data, "columns") else _from_array(names, data)
    if not len(rows):
        raise ModelError("the data has no rows")
    rows = rows.astype(np.min_scalar_type(-int(names.n_states.max(initial=1))))
    first, which = distinct_rows(rows)
    return rows[first], np.bincount(which), first


def _from_array(names: Variables, data: Any) -> Ints:
    values = np.asarray(data) if isinstance(data, np.ndarray) else None
    if values is None or values.dtype.kind not in "iu":  # whole numbers need no wider copy
        values = as_floats(data, "data (state indices; use a DataFrame for state names)")
    if values.ndim != 2 or values.shape[1] != len(names):
        raise ModelError(
            f"data needs a column for each of the {len(names)} variables; got shape {values.shape}"
        )
    missing = np.isnan(values) | np.ma.getmask(data)
    wrong = ~missing & ((values != values.round()) | (values < 0) | (values >= names.n_states))
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ModelError(
            f"data row {row}: {values[row, column]:g} is no state index of variable "
            f"{names.names[column]!r} (0...{names.n_states[column] - 1}); "
            "mask a missing value or make it NaN, and use a DataFrame for state names"
        )
    rows = np.full(values.shape, -1, np.int32)
    np.copyto(rows, values, casting="unsafe", where=~missing)
    return rows


def _from_frame(names: Variables, frame: Any) -> Ints:
    """Match columns by name and values by state name. A variable with no column is hidden."""
    columns = list(frame.columns)
    if len(set(columns)) < len(columns):
        raise ModelError(f"the data names a column twice: {preview(columns)}")
    rows = np.full((len(frame), len(names)), -1, np.int32)
    for position, column in enumerate(columns):
        index, series = names.index(column), frame.iloc[:, position]
        codes, values = series.factorize()
        states = [_state(names, index, value) for value in values]
        rows[:, index] = np.array([*states, -1])[codes]
        if None in names.states(index):  # pandas counts None as missing
            rows[[value is None for value in series], index] = names.state_index(index, None)
    return rows


def _state(names: Variables, index: int, value: Any) -> int:
    # One missing value turns a column of whole numbers into floats.
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    try:
        return names.state_index(index, value)
    except ModelError as error:
        raise ModelError(f"data: {error}") from None
