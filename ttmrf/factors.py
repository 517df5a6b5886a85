"""Factors that are a formula and not a table, for ``Model.add_factor``.

They work on state indices. Those that are conditional tables take the child last in the scope.
"""

from ttmrf.model.kinds.deterministic import (
    Additive,
    And,
    Exactly,
    Max,
    Min,
    Or,
    Sum,
    Threshold,
    Xor,
)
from ttmrf.model.kinds.function import Function
from ttmrf.model.kinds.labels import (
    GeneralisedPotts,
    LabelCost,
    LabelLimit,
    Potts,
    TruncatedDistance,
)
from ttmrf.model.kinds.linear import FieldOfExperts, LinearConstraints, SumConstraint
from ttmrf.model.kinds.noisy import Noisy, NoisyMax, NoisyOr
from ttmrf.model.kinds.sparse import Constant, Sparse
from ttmrf.model.structured import Factor

__all__ = [
    "Additive",
    "And",
    "Constant",
    "Exactly",
    "Factor",
    "FieldOfExperts",
    "Function",
    "GeneralisedPotts",
    "LabelCost",
    "LabelLimit",
    "LinearConstraints",
    "Max",
    "Min",
    "Noisy",
    "NoisyMax",
    "NoisyOr",
    "Or",
    "Potts",
    "Sparse",
    "Sum",
    "SumConstraint",
    "Threshold",
    "TruncatedDistance",
    "Xor",
]
