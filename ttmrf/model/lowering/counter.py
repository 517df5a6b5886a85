"""A long sum, whose running total is held digit by digit, as in an adder circuit.

A chain's link has an entry for every pair of totals. Here each table spans one digit and a carry.
"""

import math

import numpy as np

from ttmrf._typing import Floats, Ints
from ttmrf.model.chain import Reading, TooLargeError
from ttmrf.model.kinds.deterministic import Deterministic
from ttmrf.model.lowering.gadget import Gadget

_LARGEST_BASE = 24


def counter(kind: Deterministic, reading: Reading) -> Gadget:
    """Raise TooLargeError if the factor is no function of a sum, or if even this does not fit."""
    addends = kind.addends(reading.shape)
    if addends is None:
        raise TooLargeError
    least = sum(int(row.min()) for row in addends)
    n_totals = sum(int(np.ptp(row)) for row in addends) + 1
    n_digits = max(2, math.ceil(math.log(n_totals, _LARGEST_BASE)))
    base = math.ceil(n_totals ** (1 / n_digits) + 1e-9)
    adder = _Adder(len(reading.shape), base, n_digits, reading.room)
    for stage, axis in enumerate(reading.axes[:-1].tolist()):
        adder.add(axis, addends[axis] - addends[axis].min(), stage)
    sizes = adder.sizes[::-1]
    totals = np.minimum(np.arange(math.prod(sizes)), n_totals - 1).reshape(sizes)
    child = adder.function(kind.outcome(totals + least), reading.shape[-1])
    adder.gadget.add((*adder.digits[::-1], len(reading.shape) - 1), child)
    return adder.gadget


class _Adder:
    """``digits`` are the hidden variables that hold the total so far, the lowest first."""

    def __init__(self, n_axes: int, base: int, n_digits: int, room: int) -> None:
        self.gadget, self.base, self.room = Gadget(n_axes, are_cpts=True), base, room
        self.digits = [self.gadget.hidden(1, 0) for _ in range(n_digits)]
        self.sizes, self.reach = [1] * n_digits, 0
        self._known: dict[tuple, Floats] = {}

    def function(self, values: Ints, width: int) -> Floats:
        """Return the table, shared if it can be, that makes a last variable equal ``values``."""
        key = values.shape, values.tobytes(), width
        if key not in self._known:
            self.room -= values.size * width
            if self.room < 0:
                raise TooLargeError
            self._known[key] = np.where(values[..., None] == np.arange(width), 0.0, np.inf)
        return self._known[key]

    def add(self, source: int, values: Ints, stage: int) -> None:
        """Add ``values[state of source]``, and pass the carries upwards."""
        self.reach += int(values.max())
        for place, digit in enumerate(self.digits):
            carries, sums = np.divmod(np.arange(self.sizes[place])[:, None] + values, self.base)
            size = self.sizes[place] = min(self.base, self.reach // self.base**place + 1)
            self.digits[place] = self.gadget.hidden(size, stage + 1)
            # A digit too large for its size belongs to a total that cannot occur.
            table = self.function(np.minimum(sums, size - 1), size)
            self.gadget.add((digit, source, self.digits[place]), table)
            if place + 1 < len(self.digits):
                values, carries = np.unique(carries, return_inverse=True)
                carry = self.gadget.hidden(len(values), stage)
                table = self.function(carries.reshape(sums.shape), len(values))
                self.gadget.add((digit, source, carry), table)
                source = carry
