"""A stand-in that guides the search for good labellings of a factor that has no chain."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ttmrf._typing import Floats, Ints, Shape
from ttmrf.model.arrays import FactorArrays
from ttmrf.model.chain import Chain, Reading, TooLargeError
from ttmrf.model.learning.automaton import learn_automaton, learn_roughly
from ttmrf.model.structured import Factor

_WIDTH = 64


class Likeness(Factor):
    """A factor whose chain only resembles it, so that no bound may rest on it."""

    def __init__(self, original: Factor) -> None:
        self.original = original

    def energies(self, shape: Shape, states: Ints) -> Floats:
        return self.original.energies(shape, states)

    def chain(self, reading: Reading) -> Chain:
        energies = partial(self.energies, reading.shape)
        try:
            return learn_automaton(energies, reading)
        except TooLargeError:
            return learn_roughly(energies, reading, _WIDTH)


def with_likenesses(arrays: FactorArrays, factors: Sequence[int]) -> FactorArrays:
    """Return ``arrays`` with a likeness in place of each of these structured factors."""
    function, kinds = arrays.function.copy(), arrays.structured
    function[list(factors)] -= len(kinds)
    return replace(arrays, function=function, structured=(*kinds, *map(Likeness, kinds)))
