"""Dual ascent with rounding: the stage that settles most models by itself."""

import math
from collections.abc import Iterator

import numpy as np

from ttmrf._core.budget import Budget
from ttmrf._core.crossover import cross
from ttmrf._core.labelling import anneal, dive, round_messages
from ttmrf._typing import Bools, Floats, Ints
from ttmrf.inference.map.problem import Problem
from ttmrf.inference.map.ranking import Ranking

STAGE = "dual ascent"

_FIRST_PAUSE = 5  # sweeps
_STALLED = 0.85  # the share of the gap that is left after twice as many sweeps
_DIVE_NARROWING = 20.0
_HEAT = (0.15, 0.6)
_WORK_PER_SECOND = 2e9  # in the units of ``Relaxation.work``


class Climb:
    """An ascent on a problem, whose labellings and bounds go to a ranking."""

    def __init__(self, problem: Problem, ranking: Ranking, budget: Budget) -> None:
        self.problem, self.ranking, self.budget = problem, ranking, budget
        self.ascent = problem.ascent(budget)
        self.sweep_seconds = 2e-6 + self.ascent.relaxation.work / _WORK_PER_SECOND
        self.can_copy = 2 * self.ascent.relaxation.n_bytes < budget.memory
        self.n_sweeps = 0
        self.labels: Ints = np.empty(0, np.int32)
        ranking.raise_bound(self.ascent.bound, STAGE)

    def pauses(self, rounding: bool = True) -> Iterator[int]:
        """Sweep until the gap closes or stalls, pausing each time that the sweeps have doubled.

        At each pause the slacks are fresh. Without ``rounding`` no labelling is offered.
        """
        ascent, ranking = self.ascent, self.ranking
        pause, last_gap, first_bound, last_bound = _FIRST_PAUSE, math.inf, ascent.bound, -math.inf
        while True:
            # Odd runs, so that labellings are read off in both directions.
            n_sweeps = min(3 + 2 * (self.n_sweeps // 16), 15) if self.n_sweeps else 2
            self.n_sweeps += n_sweeps
            ascent.sweep(n_sweeps, ranking.cutoff, self.n_sweeps >= pause)
            ranking.raise_bound(ascent.bound, STAGE)
            if rounding and not ranking.closed:
                self.combine(round_messages(ascent), STAGE)
            if ranking.closed or not self.budget.remaining:
                return
            if self.n_sweeps < pause:
                continue
            yield self.n_sweeps
            gap = ranking.least - ascent.bound
            if gap == math.inf:
                stalled = ascent.bound - last_bound <= 0.05 * (ascent.bound - first_bound)
            else:
                stalled = gap > _STALLED * last_gap or gap <= ranking.tol
            if stalled or ranking.closed or not self.budget.remaining:
                return
            pause, last_gap, last_bound = 2 * self.n_sweeps, gap, ascent.bound

    def offer(self, labels: Ints, energy: float, stage: str) -> None:
        if energy < self.ranking.worst:
            self.ranking.offer(self.problem.lifted(labels[None]), [energy], stage)

    def combine(self, labels: Ints, stage: str) -> None:
        """Take the patches of a labelling that improve on this climb's best."""
        if not len(self.labels):
            self.labels = labels
        self.offer(self.labels, cross(self.ascent, self.labels, labels), stage)

    def usual_margin(self) -> float:
        """Return the median slack of the undecided variables' second states."""
        margins = sorted(margin for margin in self.ascent.margins(500) if margin < math.inf)
        return margins[len(margins) // 2] if margins else 0.0

    def dive(self, n_sweeps: int) -> None:
        """Decide the surer half of the variables, then ever more of them, and undo it all."""
        if self.can_copy:
            gap, ratio = self.usual_margin(), _DIVE_NARROWING ** (-1 / n_sweeps)
            self.combine(dive(self.ascent, self.ranking.cutoff, gap, ratio, n_sweeps), STAGE)

    def anneal(self, seconds: float, rng: np.random.Generator) -> None:
        """Spend about so long heating and cooling the best labelling, to various depths."""
        n_sweeps = int(seconds / self.sweep_seconds)
        length = min(n_sweeps, max(math.isqrt(4 * n_sweeps), 10))
        for _ in range(n_sweeps // length if length else 1):
            if self.ranking.closed or not self.budget.remaining:
                return
            heat, seed = rng.uniform(*_HEAT), int(rng.integers(2**63))
            labels = anneal(self.ascent, self.budget, self.labels, heat, length, seed)
            self.combine(labels, "annealing")

    def slacks(self) -> tuple[Floats, float]:
        """Return a bound, and for each state how far above it any labelling with it must lie."""
        return self.ascent.slacks(), self.ascent.slack_bound

    def alive(self) -> Bools:
        """Flag the states that a labelling within the cutoff might have."""
        slacks, bound = self.slacks()
        return slacks <= min((self.ranking.cutoff - bound) * (1 + 1e-9), np.finfo(float).max)
