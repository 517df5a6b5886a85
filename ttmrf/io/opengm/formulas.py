"""Read one record of each of the rarer function types, as a structured factor."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttmrf import factors
from ttmrf._typing import Floats, Shape
from ttmrf.errors import FormatError
from ttmrf.io.opengm import ids
from ttmrf.model.structured import Factor
from ttmrf.model.values import Domain, to_energies

_BELL = (1, 1, 2, 5, 15, 52, 203, 877, 4140, 21147, 115975, 678570)


class Cursor:
    """A position in both datasets of a function type."""

    def __init__(self, indices: np.ndarray, values: Floats, domain: Domain, max_order: int):
        self._indices, self._values, self._domain = indices, values, domain
        self._max_order = max_order
        self.at_index = self.at_value = 0

    def wholes(self, count: int) -> list[int]:
        self.at_index += count
        if self.at_index > len(self._indices):
            raise FormatError("indices ends within it")
        return self._indices[self.at_index - count : self.at_index].tolist()

    def whole(self) -> int:
        return self.wholes(1)[0]

    def reals(self, count: int) -> Floats:
        self.at_value += count
        if self.at_value > len(self._values):
            raise FormatError("values ends within it")
        return self._values[self.at_value - count : self.at_value]

    def energies(self, count: int) -> Floats:
        """Read values that the function returns as they are."""
        return to_energies(self.reals(count), self._domain, "value {}".format)

    def shape(self, order: int, uniform: int = 0) -> Shape:
        if order > self._max_order:
            raise FormatError(f"it has {order} axes, more than any factor")
        shape = tuple(self.wholes(1) * order if uniform else self.wholes(order))
        if not all(0 < size < 2**31 for size in shape):
            raise FormatError("it has an axis with no labels, or with too many")
        return shape

    def choice(self, code: int, options: Sequence[str]) -> Any:
        if code >= len(options):
            raise FormatError(f"{code} is not the code of any of {', '.join(options)}")
        return options[code]


def _sparse(record: Cursor) -> tuple[Shape, Factor]:
    shape = record.shape(record.whole())
    rest = np.array(record.wholes(record.whole()), np.uint64)
    energies = record.energies(1 + len(rest))
    labels = np.empty((len(rest), len(shape)), np.int64)
    for axis, size in enumerate(shape):
        rest, labels[:, axis] = np.divmod(rest, size)
    if rest.any():
        raise FormatError("a position lies outside its table")
    return shape, factors.Sparse(labels, energies[1:], energies[0])


def _constant(record: Cursor) -> tuple[Shape, Factor]:
    return record.shape(record.whole()), factors.Constant(record.energies(1)[0])


def _generalised_potts(record: Cursor) -> tuple[Shape, Factor]:
    shape = record.shape(record.whole())
    if len(shape) >= len(_BELL):
        raise FormatError(f"it has {len(shape)} axes; the most is {len(_BELL) - 1}")
    return shape, factors.GeneralisedPotts(record.energies(_BELL[len(shape)]))


def _field_of_experts(record: Cursor) -> tuple[Shape, Factor]:
    n_experts, order = record.wholes(2)
    shape = record.shape(order, uniform=True)
    filters, weights = record.reals(n_experts * order), record.reals(n_experts)
    return shape, factors.FieldOfExperts(filters.reshape(n_experts, order), weights)


def _label_order(record: Cursor) -> tuple[Shape, Factor]:
    shape = record.shape(2)
    ranks = record.reals(record.whole())
    if len(ranks) < max(shape) or np.isnan(ranks).any():
        raise FormatError(f"it needs a rank for each of {max(shape)} labels")
    places = np.unique(ranks, return_inverse=True)[1]  # whole, so the constraint's slack is moot
    terms = [
        (sign * places[label], "all", [(axis, label)])
        for axis, sign in enumerate((1, -1))
        for label in range(shape[axis])
    ]
    return shape, factors.LinearConstraints([(terms, "<=", 0)], *record.energies(2))


def _label_limit(record: Cursor) -> tuple[Shape, Factor]:
    uniform, order = record.wholes(2)
    shape = record.shape(order, uniform)
    return shape, factors.LabelLimit(min(record.whole(), order), *record.energies(2))


def _sum_constraint(record: Cursor) -> tuple[Shape, Factor]:
    uniform, order = record.wholes(2)
    shape = record.shape(order, uniform)
    shared, count = record.wholes(2)
    numbers = record.reals(count)
    rows = numbers if shared else np.split(numbers, np.cumsum(shape, dtype=int))[:-1]
    return shape, factors.SumConstraint(rows, *record.reals(2))


def _label_cost(record: Cursor) -> tuple[Shape, Factor]:
    order, uniform = record.wholes(2)
    shape = record.shape(order, uniform)
    single, number = record.wholes(2)
    if not single:
        return shape, factors.LabelCost(record.reals(number))
    if number >= 2**20:
        raise FormatError(f"its label is {number}; the limit is {2**20 - 1}")
    return shape, factors.LabelCost(np.append(np.zeros(number), record.reals(1)))


def _linear_constraints(record: Cursor) -> tuple[Shape, Factor]:
    shape = record.shape(record.whole())
    count = record.whole()
    comparisons = [record.choice(code, ids.COMPARISONS) for code in record.wholes(count)]
    lengths = record.wholes(count)
    heads = record.wholes(2 * sum(lengths))
    bounds, (ok, bad) = record.reals(count), record.energies(2)
    terms = iter(
        (record.reals(1)[0], record.choice(logic, ids.LOGICS), _pairs(record.wholes(2 * size)))
        for logic, size in _pairs(heads)
    )
    constraints = [
        ([next(terms) for _ in range(length)], comparison, bound)
        for length, comparison, bound in zip(lengths, comparisons, bounds, strict=True)
    ]
    return shape, factors.LinearConstraints(constraints, ok, bad)


def _pairs(numbers: list[int]) -> list[tuple[int, int]]:
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def potts(same: float, differ: float) -> Factor:
    """Return a Potts factor, unless ``base + penalty`` would lose the digits of ``differ``."""
    if same == math.inf or abs(same) > 1e4 * max(1, abs(differ)):
        return factors.LabelLimit(1, same, differ)
    return factors.Potts(differ - same, same)


READERS: dict[int, Callable[[Cursor], tuple[Shape, Factor]]] = {
    ids.SPARSE: _sparse,
    ids.CONSTANT: _constant,
    ids.GENERALISED_POTTS: _generalised_potts,
    ids.FIELD_OF_EXPERTS: _field_of_experts,
    ids.LABEL_ORDER: _label_order,
    ids.LABEL_LIMIT: _label_limit,
    ids.SUM_CONSTRAINT: _sum_constraint,
    ids.LABEL_COST: _label_cost,
    ids.LINEAR_CONSTRAINTS: _linear_constraints,
}
