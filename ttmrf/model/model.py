"""The model that users build and query."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ttmrf._typing import Floats, Ints
from ttmrf.errors import ModelError
from ttmrf.model import builders
from ttmrf.model.arrays import FactorArrays
from ttmrf.model.blocks import check_conditional, factor_block
from ttmrf.model.kinds.function import Function
from ttmrf.model.structured import Factor
from ttmrf.model.values import Domain
from ttmrf.model.variables import Variables, VariableSpec, as_scope
from ttmrf.rank_one.decomposition import Decomposition

Values = ArrayLike | Callable[..., Any]


class Model:
    """Discrete variables and the factors on them. A labelling's weight is exp(-energy).

    >>> model = Model({"rain": ["no", "yes"], "grade": 3})
    >>> model.add_factor(("rain", "grade"), energies=[[0, 1, 2], [3, 4, 5]])
    0
    >>> model.energy(model.encode({"rain": "yes", "grade": 1}))
    4.0
    """

    def __init__(self, variables: VariableSpec | Variables) -> None:
        """Take a list of state counts, or {name: state count or list of state names}."""
        self.names = variables if isinstance(variables, Variables) else Variables(variables)
        self.grid_shape: tuple[int, int] | None = None
        self._blocks: list[FactorArrays] = []
        self._n_factors = 0

    @classmethod
    def from_arrays(cls, names: Variables, arrays: FactorArrays) -> Self:
        """Wrap arrays that the caller has already checked, without copying them."""
        model = cls(names)
        model._append(arrays)
        return model

    @classmethod
    def from_ising(cls, h: Any, J: Any, *, sign: int, temperature: float = 1.0) -> Self:
        """Build spins -1, +1 with energy ``sign * (h.s + sum of J_ij s_i s_j) / temperature``.

        Physics uses ``sign=-1`` and dimod ``sign=+1``. ``h`` is an array, a dict or one number.
        ``J`` is {(i, j): coupling} or a symmetric or triangular matrix, dense or sparse; each
        pair counts once. The labels of pandas objects name the spins.
        """
        return cls.from_arrays(*builders.ising(h, J, sign, temperature))

    @classmethod
    def from_grid(
        cls,
        unary: ArrayLike,
        pairwise: ArrayLike | Factor,
        edge_weights: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> Self:
        """Build a four-neighbour grid from energies, with its variables in row-major order.

        ``unary`` is (H, W, L) and ``pairwise`` an (L, L) table or a structured factor.
        ``edge_weights = (right, down)``, of shapes (H, W - 1) and (H - 1, W), scale it per edge.
        """
        names, arrays, grid_shape = builders.grid(unary, pairwise, edge_weights)
        model = cls.from_arrays(names, arrays)
        model.grid_shape = grid_shape
        return model

    @cached_property
    def variables(self) -> tuple[Hashable, ...]:
        """The variables' names, in order."""
        return tuple(self.names.names)

    @cached_property
    def n_states(self) -> tuple[int, ...]:
        """Each variable's number of states, in order."""
        return tuple(self.names.n_states.tolist())

    @property
    def n_variables(self) -> int:
        return len(self.names)

    @property
    def n_factors(self) -> int:
        return self._n_factors

    @property
    def arrays(self) -> FactorArrays:
        """A snapshot of the factors, which later additions leave as it is."""
        blocks = self._blocks
        if len(blocks) != 1:
            blocks = self._blocks = [FactorArrays.concatenate(self.names.n_states, blocks)]
        return blocks[0]

    def states(self, variable: Hashable) -> tuple[Hashable, ...]:
        """Return the names of a variable's states."""
        return tuple(self.names.states(self.names.index(variable)))

    def scope(self, factor: int) -> tuple[Hashable, ...]:
        """Return the names of a factor's variables."""
        scope = self.arrays.scope_of(check_factor(factor, self.n_factors))
        return tuple(self.names.names[index] for index in scope.tolist())

    def factor_energies(self, factor: int) -> Floats:
        """Return a factor's table of energies, with one axis per variable of its scope."""
        return self.arrays.table_of(check_factor(factor, self.n_factors))

    def factor_decomposition(self, factor: int) -> Decomposition | None:
        """Return a factor's weights as a short sum of rank-one tensors, if a formula gives one."""
        arrays, factor = self.arrays, check_factor(factor, self.n_factors)
        if arrays.function[factor] >= 0 or arrays.scale[factor] != 1.0:
            return None
        return arrays.kind_of(factor).decomposition(arrays.shape_of(factor))

    def add_factor(
        self,
        scope: Iterable[Hashable],
        factor: Factor | None = None,
        *,
        weights: Values | None = None,
        energies: Values | None = None,
        log_weights: Values | None = None,
    ) -> int:
        """Add one of ``ttmrf.factors``, or a table with an axis per variable; return its index.

        A function may stand in for the table, as in ``factors.Function``.
        Raises ModelError, and adds nothing, if a name, the shape or a number is wrong.
        """
        values, domain = _one_of(factor, weights, energies, log_weights)
        return self._append(self._block([_listed(scope)], values, domain, stacked=False))[0]

    def add_factors(
        self,
        scopes: ArrayLike | Iterable[Sequence[Hashable]],
        factor: Factor | None = None,
        *,
        weights: Values | None = None,
        energies: Values | None = None,
        log_weights: Values | None = None,
    ) -> range:
        """Add a factor on each row of ``scopes``, which is (m, k); return their indices.

        Give m tables stacked on a first axis, or one table or structured factor tied across all.
        """
        values, domain = _one_of(factor, weights, energies, log_weights)
        return self._append(self._block(scopes, values, domain, stacked=True))

    def add_cpt(
        self, child: Hashable, parents: Iterable[Hashable], table: ArrayLike | Factor
    ) -> int:
        """Add P(child | parents), with the child's axis last; return the factor's index.

        Raises ModelError if a row does not sum to 1 within 0.011. Rows are kept as they are given.
        """
        domain: Domain | None = None if isinstance(table, Factor) else "weights"
        block = self._block([(*_listed(parents), child)], table, domain, stacked=False)
        check_conditional(self.names, block)
        block.is_cpt[:] = True
        return self._append(block)[0]

    def _block(
        self, scopes: Any, values: Any, domain: Domain | None, stacked: bool
    ) -> FactorArrays:
        indices = self.names.indices(scopes)
        return factor_block(self.names, indices, values, domain, self.n_factors, stacked)

    def _append(self, block: FactorArrays) -> range:
        self._blocks.append(block)
        self._n_factors += block.n_factors
        return range(self._n_factors - block.n_factors, self._n_factors)

    def energy(self, state: ArrayLike) -> float:
        """Return the energy of one labelling, given as state indices in variable order."""
        return float(self.energies(_one_row(state))[0])

    def energies(self, states: ArrayLike) -> Floats:
        """Return the energy of each row of state indices."""
        return self.arrays.score(self.names.check_states(states))

    def encode(self, assignment: Mapping[Any, Any]) -> Ints:
        """Turn {variable: state name}, for every variable, into state indices."""
        state = self.names.observed(assignment)
        if state.size and state.min() < 0:
            missing = self.names.names[int(state.argmin())]
            raise ModelError(f"the assignment gives no state for variable {missing!r}")
        return state.astype(np.int64)

    def decode(self, state: ArrayLike) -> dict[Hashable, Hashable]:
        """Turn state indices into {variable: state name}."""
        indices = self.names.check_states(_one_row(state))[0].tolist()
        return {name: self.names.states(i)[indices[i]] for i, name in enumerate(self.names.names)}

    def copy(self) -> Self:
        """Return a model with the same factors, to which more can be added separately."""
        model = self.from_arrays(self.names, self.arrays)
        model.grid_shape = self.grid_shape
        return model

    __copy__ = copy

    def __repr__(self) -> str:
        states = self.names.n_states.max(initial=0)
        order = self.arrays.orders.max(initial=0)
        return (
            f"<Model: {self.n_variables} variables of up to {states} states, "
            f"{self.n_factors} factors of order up to {order}>"
        )


def check_model(model: object) -> None:
    """Raise ModelError unless a query was given a model."""
    if not isinstance(model, Model):
        remedy = "; load a file with ttmrf.read" if isinstance(model, str | PathLike) else ""
        raise ModelError(f"expected a ttmrf.Model, not {type(model).__name__}{remedy}")


def check_factor(factor: int, n_factors: int) -> int:
    """Return a factor's index; raise ModelError if the model has no such factor."""
    if not isinstance(factor, int | np.integer) or not 0 <= factor < n_factors:
        raise ModelError(f"no factor {factor!r}; the model has {n_factors}, numbered from 0")
    return int(factor)


def _one_row(state: Any) -> Any:
    return state[None] if isinstance(state, np.ndarray) else [state]


def _listed(scope: Iterable[Hashable]) -> Iterable[Hashable]:
    if isinstance(scope, set | frozenset) and len(scope) > 1:
        raise ModelError("a set has no order for the table's axes to follow; give a tuple")
    return as_scope(scope)


def _one_of(
    factor: Any, weights: Any, energies: Any, log_weights: Any
) -> tuple[Any, Domain | None]:
    choices: list[tuple[Any, Domain | None]] = [
        (factor, None),
        (weights, "weights"),
        (energies, "energies"),
        (log_weights, "log_weights"),
    ]
    given = [choice for choice in choices if choice[0] is not None]
    if len(given) != 1 or not (factor is None or isinstance(factor, Factor)):
        raise ModelError(
            "give exactly one of weights=, energies=, log_weights= or a factor from ttmrf.factors"
        )
    values, domain = given[0]
    if isinstance(values, Factor) and domain is not None:
        raise ModelError(f"pass {type(values).__name__} right after the scope, without {domain}=")
    return (Function(values, domain), None) if domain and callable(values) else given[0]
