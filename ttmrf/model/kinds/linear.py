"""Factors whose energy depends on weighted sums over their variables."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ttmrf._typing import Floats, Ints, Shape
from ttmrf.errors import ModelError
from ttmrf.model.kinds import parameters
from ttmrf.model.structured import Factor

_SLACK = 1e-6


class SumConstraint(Factor):
    """Energy ``weight * |sum of coefficients[i][label i] - bound|``.

    ``coefficients`` has a list per variable, or is one list that serves them all.
    """

    def __init__(self, coefficients: ArrayLike | Iterable, weight: float, bound: float) -> None:
        place = "SumConstraint: coefficients"
        rows = parameters.listed(coefficients, place)
        self.shared = bool(rows) and np.isscalar(rows[0])
        self.coefficients = [
            parameters.finite(row, place, 1) for row in ([rows] if self.shared else rows)
        ]
        self.weight = float(parameters.finite(weight, "SumConstraint: weight"))
        self.bound = float(parameters.finite(bound, "SumConstraint: bound"))

    def _row(self, axis: int) -> Floats:
        return self.coefficients[0 if self.shared else axis]

    def check(self, shape: Shape) -> None:
        if not self.shared and len(self.coefficients) != len(shape):
            raise ModelError(
                f"SumConstraint has coefficients for {len(self.coefficients)} variables, "
                f"not {len(shape)}"
            )
        for axis, size in enumerate(shape):
            if len(self._row(axis)) < size:
                raise ModelError(f"SumConstraint needs {size} coefficients for axis {axis}")
        reach = sum(float(abs(self._row(axis)).max()) for axis in range(len(shape)))
        parameters.finite(self.weight * (reach + abs(self.bound)), "SumConstraint: its range")

    def energies(self, shape: Shape, states: Ints) -> Floats:
        total = np.zeros(len(states))
        for axis in range(len(shape)):
            total += self._row(axis)[states[:, axis]]
        return self.weight * np.abs(total - self.bound)


class FieldOfExperts(Factor):
    """Energy ``sum of weights[e] * log(1 + (filters[e] . labels) ** 2 / 2)`` over the experts e."""

    def __init__(self, filters: ArrayLike, weights: ArrayLike) -> None:
        self.filters = parameters.finite(filters, "FieldOfExperts: filters", 2)
        self.weights = parameters.finite(weights, "FieldOfExperts: weights", 1)
        if len(self.filters) != len(self.weights):
            raise ModelError(f"FieldOfExperts: {len(self.filters)} filters need as many weights")

    def check(self, shape: Shape) -> None:
        if self.filters.shape[1] != len(shape):
            raise ModelError(
                f"FieldOfExperts has filters on {self.filters.shape[1]} variables, not {len(shape)}"
            )
        reach = float(np.abs(self.filters).sum()) * max(shape, default=0)
        parameters.finite(reach * reach, "FieldOfExperts: the largest squared response")

    def energies(self, shape: Shape, states: Ints) -> Floats:
        return np.log1p((states @ self.filters.T) ** 2 / 2) @ self.weights


class Term(NamedTuple):
    """Adds ``coefficient`` when all, any or none of its (axis, label) ``pairs`` match."""

    coefficient: float
    logic: Literal["all", "any", "none"]
    pairs: Iterable[tuple[int, int]]


class Constraint(NamedTuple):
    """Compares the sum of its active ``terms`` with ``bound``, allowing a slack of 1e-6."""

    terms: Iterable[Term]
    comparison: Literal["<=", "==", ">="]
    bound: float


class LinearConstraints(Factor):
    """Energy ``ok`` if all the constraints hold, and ``bad`` if not.

    A constraint is ``(terms, comparison, bound)``, with comparison "<=", "==" or ">=". A term is
    ``(coefficient, logic, pairs)``, and counts when "all", "any" or "none" of its
    ``(axis, label)`` pairs match.
    """

    def __init__(self, constraints: Iterable[tuple], ok: float = 0.0, bad: float = math.inf):
        try:
            self.constraints = tuple(_constraint(*constraint) for constraint in constraints)
        except TypeError:
            raise ModelError(
                "LinearConstraints: a constraint is (terms, comparison, bound), "
                "and a term is (coefficient, logic, pairs)"
            ) from None
        self.ok = float(parameters.energies(ok, "LinearConstraints: ok"))
        self.bad = float(parameters.energies(bad, "LinearConstraints: bad"))

    def check(self, shape: Shape) -> None:
        for constraint in self.constraints:
            for axis, label in (pair for term in constraint.terms for pair in term.pairs):
                if axis >= len(shape) or label >= shape[axis]:
                    raise ModelError(f"LinearConstraints: axis {axis} has no label {label}")

    def energies(self, shape: Shape, states: Ints) -> Floats:
        holds = np.ones(len(states), bool)
        for terms, comparison, bound in self.constraints:
            excess = np.full(len(states), -bound)
            for coefficient, logic, pairs in terms:
                settled = np.zeros(len(states), bool)
                for axis, label in pairs:
                    settled |= (states[:, axis] == label) != (logic == "all")
                excess += coefficient * (settled == (logic == "any"))
            holds &= _violation(excess, comparison) <= _SLACK
        return np.where(holds, self.ok, self.bad)


def _violation(excess: Floats, comparison: str) -> Floats:
    return np.abs(excess) if comparison == "==" else excess if comparison == "<=" else -excess


def _constraint(terms: Iterable[tuple], comparison: Literal["<="], bound: float) -> Constraint:
    if comparison not in ("<=", "==", ">="):
        raise ModelError(f"LinearConstraints: compare by '<=', '==' or '>=', not {comparison!r}")
    bound = float(parameters.finite(bound, "LinearConstraints: bound"))
    return Constraint(tuple(_term(*term) for term in terms), comparison, bound)


def _term(coefficient: float, logic: Literal["all"], pairs: Iterable[tuple[int, int]]) -> Term:
    if logic not in ("all", "any", "none"):
        raise ModelError(f"LinearConstraints: logic is 'all', 'any' or 'none', not {logic!r}")
    checked = parameters.indices(list(pairs) or np.empty((0, 2)), "LinearConstraints: pairs", 2)
    if checked.shape[1] != 2:
        raise ModelError("LinearConstraints: each pair is (axis, label)")
    coefficient = float(parameters.finite(coefficient, "LinearConstraints: coefficient"))
    return Term(coefficient, logic, tuple(map(tuple, checked.tolist())))
