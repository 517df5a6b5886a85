"""Names of variables and states, and their translation to indices."""

import reprlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttmrf._typing import Ints
from ttmrf.errors import ModelError

MAX_TOTAL_STATES = 2**30

VariableSpec = Mapping[Any, int | Iterable[Hashable]] | ArrayLike


def preview(names: Sequence[Hashable]) -> str:
    """Show the first few names, for an error message."""
    shown = ", ".join(repr(name) for name in names[:8])
    return f"{shown}, ... ({len(names)} in all)" if len(names) > 8 else shown


def as_mapping(given: Any) -> Any:
    """Turn a pandas Series into a dict, so that its labels count and not its positions."""
    return given.to_dict() if hasattr(given, "to_dict") and np.ndim(given) == 1 else given


def as_scope(scope: Any) -> Iterable[Hashable]:
    """Refuse one name where several are meant."""
    if isinstance(scope, str) or not hasattr(scope, "__iter__"):
        raise ModelError(f"a scope is a tuple of variables: write ({scope!r},) for one")
    return scope


def _whole_numbers(nest: Any) -> np.ndarray | None:
    """Return a rectangular nest of integers as an array, and None for anything else."""
    try:
        array = np.asarray(nest)
    except ValueError:
        return None
    return array if array.dtype.kind in "iub" or not array.size else None


def _position(names: Sequence[Hashable], name: Any) -> int | None:
    """Find a name as a dict would: 1, 1.0 and True are one name."""
    try:
        hash(name)
        if isinstance(names, range):  # which would be scanned for anything but a Python int
            return names.index(int(name)) if int(name) == name else None
        return names.index(name)
    except (TypeError, ValueError, OverflowError):
        return None


class Variables:
    """An immutable list of variables. Unnamed variables and states are named 0, 1, ..."""

    def __init__(self, spec: VariableSpec, shared_states: Sequence[Hashable] | None = None):
        """Take state counts, or {name: count or state names}; ``shared_states`` names them all."""
        self._shared_states = shared_states
        self._states: dict[int, tuple[Hashable, ...]] = {}
        self._index: dict[Hashable, int] | None = None
        self.names: Sequence[Hashable]
        spec = as_mapping(spec)
        if isinstance(spec, Mapping):
            self.names = tuple(spec)
            self._index = {name: i for i, name in enumerate(self.names)}
            counts = np.array([self._count(i, states) for i, states in enumerate(spec.values())])
        else:
            listed = _whole_numbers(spec)
            if listed is None or listed.ndim != 1:
                raise ModelError(
                    "give the variables as a list of whole state counts, such as [2, 3], "
                    "or as a dict, such as {'rain': ['no', 'yes'], 'grade': 5}"
                )
            counts, self.names = listed, range(len(listed))
        if counts.size and counts.min() < 1:
            name = self.names[int(counts.argmin())]
            raise ModelError(f"variable {name!r} has {counts.min()} states; it needs at least 1")
        if counts.sum(dtype=float) > MAX_TOTAL_STATES:
            raise ModelError(f"the variables have more than {MAX_TOTAL_STATES} states in all")
        self.n_states: Ints = counts.astype(np.int32)
        self.n_states.flags.writeable = False

    def _count(self, index: int, states: int | Iterable[Hashable]) -> int:
        if isinstance(states, Integral):
            return int(states)
        name = self.names[index]
        if isinstance(states, range) and states == range(states.stop):
            return max(states.stop, 0)
        if isinstance(states, set | frozenset):
            raise ModelError(f"variable {name!r}: a set has no order; give its states as a list")
        try:
            if isinstance(states, str | bytes):
                raise TypeError
            listed = tuple(states.tolist() if isinstance(states, np.ndarray) else states)  # type: ignore[arg-type]
            n_distinct = len(set(listed))
        except TypeError:
            raise ModelError(
                f"variable {name!r}: give a state count or a list of hashable names, "
                f"not {reprlib.repr(states)}"
            ) from None
        if n_distinct < len(listed):
            raise ModelError(f"variable {name!r} names a state twice: {preview(listed)}")
        self._states[index] = listed
        return len(listed)

    def __len__(self) -> int:
        return len(self.names)

    def states(self, index: int) -> Sequence[Hashable]:
        """Return the state names of the variable at ``index``."""
        return self._states.get(index) or self._shared_states or range(self.n_states[index])

    def index(self, name: Hashable) -> int:
        """Return a variable's position; raise ModelError if there is no such variable."""
        try:
            found = _position(self.names, name) if self._index is None else self._index.get(name)
        except TypeError:  # not hashable
            found = None
        if found is None:
            raise ModelError(f"unknown variable {name!r}; the model has {preview(self.names)}")
        return found

    def indices(self, scopes: Any) -> Ints:
        """Translate an (m, k) nest of variable names, without a loop when they are unnamed."""
        scopes = scopes.to_numpy() if hasattr(scopes, "to_numpy") else scopes
        many = isinstance(scopes, np.ndarray) or (isinstance(scopes, list) and len(scopes) > 8)
        numbers = _whole_numbers(scopes) if many and self._index is None else None
        if numbers is not None and numbers.ndim == 2:
            if numbers.size:
                self.index(int(numbers.min()))
                self.index(int(numbers.max()))
            return numbers.astype(np.int32)
        try:
            return np.array([[*map(self.index, as_scope(scope))] for scope in scopes], np.int32)
        except ModelError:
            raise
        except (TypeError, ValueError):
            raise ModelError("scopes must be rows of variables, all of one length") from None

    def state_index(self, index: int, state: Hashable) -> int:
        """Return the position of a named state; raise ModelError if the variable lacks it."""
        states = self.states(index)
        found = _position(states, state)
        if found is None:
            raise ModelError(
                f"variable {self.names[index]!r} has no state {state!r}; "
                f"choose one of {preview(states)}"
            )
        return found

    def observed(self, evidence: Mapping[Any, Any] | None) -> Ints:
        """Return each variable's observed state index, or -1 where it is free."""
        result = np.full(len(self), -1, np.int32)
        if evidence is None:
            return result
        if not hasattr(evidence, "items"):
            raise ModelError(f"evidence must be {{variable: state}}, not {type(evidence).__name__}")
        for name, state in evidence.items():
            index = self.index(name)
            result[index] = self.state_index(index, state)
        return result

    def check_states(self, states: ArrayLike) -> Ints:
        """Return (k, n) state indices as an array; raise ModelError if one is out of range."""
        rows = _whole_numbers(states)
        if rows is None:
            raise ModelError(
                "a labelling is a list of whole state indices; use model.encode for state names"
            )
        if hasattr(states, "mask") and np.ma.is_masked(states):
            raise ModelError("a labelling has a masked state; every variable needs one")
        if rows.ndim != 2 or rows.shape[1] != len(self):
            raise ModelError(
                f"a labelling needs one state index for each of the {len(self)} variables; "
                f"got rows of shape {rows.shape[1:]}"
            )
        wrong = (rows < 0) | (rows >= self.n_states)
        if wrong.any():
            row, index = np.argwhere(wrong)[0]
            raise ModelError(
                f"state index {rows[row, index]} of variable {self.names[index]!r} is outside "
                f"0...{self.n_states[index] - 1}; use model.encode for state names"
            )
        return rows.astype(np.int32, copy=False)
