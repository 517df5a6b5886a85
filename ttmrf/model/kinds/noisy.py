"""Conditional tables in which each parent passes through a noisy channel of its own."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ttmrf._typing import Floats, Ints, Shape
from ttmrf.errors import ModelError
from ttmrf.model.kinds import parameters
from ttmrf.model.kinds.deterministic import Deterministic, Max, Or, check_parents
from ttmrf.model.structured import Factor


class Noisy(Factor):
    """Parent i in state a becomes input b of ``f`` with probability ``channels[i][a, b]``.

    ``leak``, a distribution, is one more input that depends on no parent.
    """

    is_cpt = True
    _argument = "channels"

    def __init__(
        self, f: Deterministic, channels: Iterable[ArrayLike], leak: ArrayLike | None = None
    ) -> None:
        kind = type(self).__name__
        if not isinstance(f, Deterministic):
            raise ModelError(f"{kind}: f must be a deterministic factor, such as Max() or Sum()")
        self.f = f
        self.channels = tuple(
            parameters.distributions(channel, f"{kind}: channels[{i}]", 2)
            for i, channel in enumerate(parameters.listed(channels, f"{kind}: channels"))
        )
        self.inputs = self.channels
        """The channels, and then the leak as the channel of a parent with one state."""
        if leak is not None:
            self.inputs += (parameters.distributions(leak, f"{kind}: leak", 1)[None],)

    def check(self, shape: Shape) -> None:
        kind = type(self).__name__
        if not shape:
            raise ModelError(f"{kind} needs a scope of parents and then a child")
        check_parents(kind, self._argument, [len(rows) for rows in self.channels], shape[:-1])
        try:
            self.f.check((*(channel.shape[1] for channel in self.inputs), shape[-1]))
        except ModelError as error:
            raise ModelError(f"{kind}: {error}") from None

    def energies(self, shape: Shape, states: Ints) -> Floats:
        totals, logs = np.array([self.f.initial]), np.zeros((len(states), 1))
        for axis, channel in enumerate(self.inputs):
            with np.errstate(divide="ignore"):
                rows = np.log(channel)[states[:, axis] if axis < len(shape) - 1 else [0]]
            reached = self.f.combine(totals[:, None], axis, np.arange(channel.shape[1])).ravel()
            order = np.argsort(reached)
            totals, starts = np.unique(reached[order], return_index=True)
            terms = (logs[:, :, None] + rows[:, None, :]).reshape(len(states), len(reached))
            logs = np.logaddexp.reduceat(terms[:, order], starts, axis=1)
        chosen = self.f.outcome(totals) == states[:, -1:]
        return 0.0 - np.logaddexp.reduce(np.where(chosen, logs, -np.inf), axis=1)


class NoisyMax(Noisy):
    """``Noisy(Max(), channels, leak)``: the child is as severe as its most severe cause."""

    def __init__(self, channels: Iterable[ArrayLike], leak: ArrayLike | None = None) -> None:
        super().__init__(Max(), channels, leak)


class NoisyOr(Noisy):
    """Each parent in state 1 turns the child to 1 with its own strength, and so does the leak.

    >>> np.exp(-NoisyOr([0.5, 0.8]).table((2, 2, 2)))[:, :, 1]
    array([[0. , 0.8],
           [0.5, 0.9]])
    """

    _argument = "strengths"

    def __init__(self, strengths: ArrayLike, leak: float = 0.0) -> None:
        self.strengths = parameters.probabilities(strengths, "NoisyOr: strengths", 1)
        self.leak = float(parameters.probabilities(leak, "NoisyOr: leak"))
        channels = np.zeros((len(self.strengths), 2, 2))
        channels[:, 0, 0], channels[:, 1, 0], channels[:, 1, 1] = (
            1,
            1 - self.strengths,
            self.strengths,
        )
        self.f, self.channels = Or(), tuple(channels)
        self.inputs = (*self.channels, np.array([[1 - self.leak, self.leak]]))

    def energies(self, shape: Shape, states: Ints) -> Floats:
        with np.errstate(divide="ignore"):
            causes = np.where(states[:, :-1], np.log1p(-self.strengths), 0.0)
            log_off = causes.sum(axis=1) + np.log1p(-self.leak)
            log_on = np.where(log_off < -1, np.log1p(-np.exp(log_off)), np.log(-np.expm1(log_off)))
        child = states[:, -1]
        return 0.0 - np.where(child == 0, log_off, np.where(child == 1, log_on, -np.inf))
