"""From a model to the problem that a method solves, and again while that is only a relaxation.

A large noisy factor is a sum over hidden states, which min-sum cannot take. Lowering then gives
energies that are lower bounds, tight at the labellings that it is told of.
"""

import time
from dataclasses import dataclass

import numpy as np

from ttmrf._core.budget import Budget
from ttmrf._typing import Ints
from ttmrf.errors import ResourceLimitError
from ttmrf.inference.map.methods import METHODS
from ttmrf.inference.map.problem import Problem, split_pairs
from ttmrf.inference.map.ranking import Ranking
from ttmrf.inference.options import Options
from ttmrf.model.arrays import FactorArrays
from ttmrf.model.lowering.lowered import Lowered

_MOST_LISTED = 2**12  # labellings of a relaxation that no longer tightens
_POLISH_LABELS = 2**21  # scored in one step


@dataclass
class Refinement:
    """One query. ``settled`` has the best answer so far, however ``run`` ended."""

    arrays: FactorArrays
    observed: Ints
    order: Ints | None
    k: int
    budget: Budget
    options: Options

    def __post_init__(self) -> None:
        self._ranking = Ranking(self.k, self.options.tol)
        self._relaxed: Ranking | None = None

    def run(self) -> None:
        solve, budget, ranking = METHODS[self.options.method], self.budget, self._ranking
        exact_at = np.empty((0, len(self.observed)), np.int64)
        problem, lowered = self._lower(exact_at)
        if lowered.exact:
            solve(problem, ranking, budget, self.options)
            return
        if self.options.method == "exact":
            raise ResourceLimitError(
                "a noisy factor or a function is too large for exact elimination; try method='auto'"
            )
        n_listed, started = self.k, time.monotonic()
        while True:
            self._relaxed = relaxed = Ranking(n_listed, self.options.tol)
            solve(problem, relaxed, budget.share(budget.remaining / 2), self.options)
            self.settled()
            self._polish(lowered)
            slow = time.monotonic() - started > budget.remaining
            if ranking.closed or slow or not len(relaxed) or n_listed > max(_MOST_LISTED, self.k):
                return
            found = [self._model_states(each) for each in (relaxed, ranking) if len(each)]
            known = np.unique(np.concatenate([exact_at, *(f[: self.k] for f in found)]), axis=0)
            if len(known) == len(exact_at):  # no tighter, so the gap must be listed away
                n_listed *= 4
            else:
                exact_at = known
                problem, lowered = self._lower(exact_at)

    def settled(self) -> Ranking:
        """Return the ranking, whose rows may have auxiliary variables after the model's."""
        relaxed = self._relaxed
        if relaxed is not None:
            if len(relaxed):
                states = self._model_states(relaxed)
                self._ranking.offer(states, self.arrays.score(states), relaxed.found_by)
            self._ranking.raise_bound(relaxed.bound, relaxed.bounded_by)
            self._relaxed = None
        return self._ranking

    def _model_states(self, ranking: Ranking) -> Ints:
        return ranking.best()[0][:, : len(self.observed)]

    def _lower(self, exact_at: Ints) -> tuple[Problem, Lowered]:
        rest, pairs = split_pairs(self.arrays)
        lowered = Lowered(
            rest,
            self.observed,
            minimising=True,
            exact_at=exact_at,
            memory=self.budget.memory,
            seconds=self.budget.remaining,
            best_only=self.k == 1,
        )
        order = None if self.order is None else lowered.extended_order(self.order)
        problem = Problem(
            lowered.source, lowered.scale, lowered.alive, pairs, order, lowered.order_hints
        )
        return problem, lowered

    def _polish(self, lowered: Lowered) -> None:
        """Change one variable of a large factor at a time, while the true energy falls."""
        ranking, arrays = self._ranking, self.arrays
        loose = np.zeros(len(self.observed), bool)
        for factor in lowered.moved:
            loose[lowered.arrays.scope_of(factor)] = True
        variables = np.arange(len(loose)).repeat(arrays.n_states)
        moves = np.flatnonzero((loose & (self.observed < 0))[variables])
        n_batches = len(moves) * (len(loose) + len(arrays.scope)) // _POLISH_LABELS + 1
        before = np.inf
        while ranking.least < before:
            before = ranking.least
            for batch in np.array_split(moves, n_batches):
                if ranking.closed or not self.budget.remaining:
                    return
                states = self._model_states(ranking)[:1].repeat(len(batch), axis=0)
                changed = variables[batch]
                states[np.arange(len(batch)), changed] = batch - arrays.state_start[changed]
                ranking.offer(states, arrays.score(states), "local search")
