"""The energy of a model as an exact tensor train.

Each index of a bond belongs to a channel. A prefix channel holds the states of some variables
already passed, which a table further on will need; a suffix channel holds energy that is owed if
some variables still to come take given states. Factors with the same prefix or suffix share one.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ttmrf._typing import Floats, Ints
from ttmrf.errors import ModelError
from ttmrf.model.factor_trains import FactorTrain, model_factors
from ttmrf.model.model import Model
from ttmrf.tt.checks import check_room
from ttmrf.tt.cores import rescale
from ttmrf.tt.train import TensorTrain

_Channel = tuple[bool, tuple[int, ...]]  # (is a suffix, its steps)
_Block = tuple[Ints, Ints, Ints, Floats]
_START: _Channel = (False, ())


@dataclass(frozen=True)
class SparseCore:
    """A core as a list of entries; those with the same place add."""

    shape: tuple[int, int, int]
    left: Ints
    state: Ints
    right: Ints
    values: Floats


def energy_train(model: Model, forbidden: float | None = None) -> TensorTrain:
    """Return the energy as an exact train, with one mode per variable in the model's order.

    For m factors of order up to p on d states, no rank exceeds m d^(p/2). A train cannot hold
    an infinite energy: a hard zero raises ModelError, unless ``forbidden`` gives the finite
    energy to put in its place. Raises ResourceLimitError if the cores would not fit.

    >>> train = energy_train(Model.from_ising(0, {(0, 1): 1, (1, 2): 2}, sign=1))
    >>> train.minimum()[0]
    -3.0
    """
    factors = model_factors(model)
    if forbidden is not None and not math.isfinite(forbidden):
        raise ModelError(f"forbidden must be a finite energy, not {forbidden!r}")
    for number, factor in enumerate(factors if forbidden is None else ()):
        if factor.energies.max() == math.inf:
            raise ModelError(
                f"factor {number} forbids a labelling, and a train cannot hold an infinite "
                "energy; pass forbidden= a large finite one"
            )
    sparse, size = [], 0
    for core in sparse_cores(model.n_states, factors, forbidden or 0.0):
        size += math.prod(core.shape)
        check_room(size, "the energy train", "number the variables so that neighbours are close")
        sparse.append(core)
    cores = [np.zeros(core.shape) for core in sparse]
    for dense, core in zip(cores, sparse, strict=True):
        np.add.at(dense, (core.left, core.state, core.right), core.values)
    return TensorTrain.adopt(cores, rescale(cores))


def sparse_cores(
    n_states: Sequence[int], factors: list[FactorTrain], forbidden: float
) -> Iterator[SparseCore]:
    """Yield the cores of the sum of the factors, with ``forbidden`` in place of +inf."""
    if not factors:
        factors = [FactorTrain.of([0], np.zeros(n_states[0]))]
    tables, opening = defaultdict(list), defaultdict(list)
    last_use: dict[tuple[int, ...], int] = {}
    for factor in factors:
        tables[factor.steps[factor.middle]].append(factor)
        for length in range(factor.middle + 1):
            prefix = factor.steps[:length]
            if length and prefix not in last_use:
                opening[prefix[-1]].append(prefix)
            last_use[prefix] = max(last_use.get(prefix, 0), factor.steps[length])
    before = _Bond(n_states)
    before.place(_START)
    for step, size in enumerate(n_states):
        after, blocks = _Bond(n_states), []
        passing: list[tuple[int, int, int]] = []
        for (is_suffix, steps), (start, length) in before.channels.items():
            if is_suffix and steps[:1] == (step,):
                state, rest = np.divmod(np.arange(length), length // size)
                right = after.place((True, steps[1:])) + rest
                blocks.append((start + np.arange(length), state, right, np.ones(length)))
            elif is_suffix or last_use[steps] > step:
                passing.append((start, after.place((is_suffix, steps)), length))
        for prefix in opening[step]:
            start, length = before.channels[False, prefix[:-1]]
            entries = np.arange(length * size)
            left, state = np.divmod(entries, size)
            right = after.place((False, prefix)) + entries
            blocks.append((start + left, state, right, np.ones(len(entries))))
        for factor in tables[step]:
            core = factor.middle_core
            left, state, right = np.indices(core.shape).reshape(3, -1)
            left += before.channels[False, factor.steps[: factor.middle]][0]
            right += after.place((True, factor.steps[factor.middle + 1 :]))
            blocks.append((left, state, right, np.where(core == np.inf, forbidden, core).ravel()))
        blocks.append(_identities(passing, size))
        parts = [np.concatenate(part) for part in zip(*blocks, strict=True)]
        yield SparseCore((before.rank, size, after.rank), *parts)
        before = after


class _Bond:
    def __init__(self, n_states: Sequence[int]) -> None:
        self.n_states, self.rank = n_states, 0
        self.channels: dict[_Channel, tuple[int, int]] = {}  # (first index, length)

    def place(self, channel: _Channel) -> int:
        """Return the channel's first index, giving it room if it is new."""
        if channel not in self.channels:
            length = math.prod([self.n_states[step] for step in channel[1]])
            self.channels[channel] = (self.rank, length)
            self.rank += length
        return self.channels[channel][0]


def _identities(passing: list[tuple[int, int, int]], n_states: int) -> _Block:
    """Return the entries that copy each (left start, right start, length) for every state."""
    left, right, lengths = np.array(passing, np.int64).reshape(-1, 3).T
    within = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    left, right = (np.tile(start.repeat(lengths) + within, n_states) for start in (left, right))
    return left, np.arange(n_states).repeat(len(within)), right, np.ones(len(left))
