"""The chain of stages, which stops as soon as the gap closes or cannot be closed."""

import math
import time

import numpy as np

from ttmrf._core.branching import Branching
from ttmrf._core.budget import Budget
from ttmrf._typing import Bools
from ttmrf.inference.estimate import Want
from ttmrf.inference.map.climbing import Climb
from ttmrf.inference.map.problem import Problem
from ttmrf.inference.map.ranking import Ranking
from ttmrf.inference.map.splitting import solve_components, solve_doubtful
from ttmrf.inference.options import Options
from ttmrf.inference.table_plan import TablePlan, plan_tables
from ttmrf.inference.tables import minimise_tables

_HORIZON = 3600.0  # seconds that stages plan for when there is no time limit
_MOMENT = 2e-3  # seconds that are not worth saving
_SLOW_SWEEP = 1e-4  # from here on, dives find labellings sooner than sweeps do
_NEW_ENTRIES = 2**24  # the most that restricting a problem may write
_BYTES_PER_NEW_ENTRY = 64  # with the stages' copies
_PROGRAM_ENTRIES = 10**6
_BYTES_PER_PROGRAM_ENTRY = 2000
_QUICKER_THAN_HIGHS = 0.1  # seconds
_LARGE = 2000  # variables
_BRANCHING_BYTES = 2**28


class Search:
    """Fills a ranking with the best labellings of a problem."""

    def __init__(self, problem: Problem, ranking: Ranking, budget: Budget, options: Options):
        self.problem, self.ranking, self.budget, self.options = problem, ranking, budget, options
        self.started = time.monotonic()

    @property
    def done(self) -> bool:
        return self.ranking.closed or not self.budget.remaining

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def remaining(self) -> float:
        return min(self.budget.remaining, _HORIZON)

    def run(self) -> None:
        climb = self.climb()
        if not self.done:
            self.improve(climb)
        if self.done:
            return
        alive = climb.alive()
        if not self.fits(alive):
            self.branch(Branching(climb.ascent, self.branching_bytes, self.ranking.k > 1), climb)
            return
        del climb  # its messages can be most of the memory in use
        remainder = self.restricted(alive)
        if remainder is not None:
            self.finish(remainder)

    def climb(self) -> Climb:
        """Ascend. A gap that closes slowly may be closed sooner by elimination."""
        self.budget.report("dual ascent")
        climb = Climb(self.problem, self.ranking, self.budget)
        self.ranking.whole = climb.ascent.whole
        for pause, n_sweeps in enumerate(climb.pauses()):
            if climb.sweep_seconds > _SLOW_SWEEP and pause % 2 == 0:
                climb.dive(20 + 2 * n_sweeps)
            if pause >= 3:
                self.split(climb, self.elapsed)
            if pause >= 3 and not self.done and self.fits(alive := climb.alive()):
                remainder = self.restricted(alive)
                if remainder is not None:
                    self.eliminate(remainder, self.plan(remainder, self.elapsed), math.inf)
        return climb

    def split(self, climb: Climb, seconds: float) -> None:
        """On a large problem, solve only where the messages leave doubt."""
        if self.ranking.k == 1 and climb.can_copy and climb.ascent.n_undecided > _LARGE:
            solve_doubtful(climb, self.solve_part, self.budget.share(seconds))

    def solve_part(self, part: Problem, ranking: Ranking, budget: Budget) -> None:
        Search(part, ranking, budget, self.options).run()

    def improve(self, climb: Climb) -> None:
        """Lower the cutoff, so that more states can be dropped."""
        self.budget.report("local search")
        climb.dive(20 + climb.n_sweeps)
        climb.anneal(self.elapsed / 4, np.random.default_rng(self.options.seed))
        if self.ranking.k > 1:
            self.list_neighbours(climb)

    def list_neighbours(self, climb: Climb) -> None:
        """Solve for the best labelling's states and the few most promising others, ever more."""
        slacks, bound = climb.slacks()
        n_others = 2 * self.ranking.k + 16
        while len(self.ranking) and not self.done:
            slacks[self.problem.places(self.ranking.best()[0][0])] = -1.0
            n_kept = self.problem.graph.n_variables + n_others
            if n_kept >= np.count_nonzero(slacks <= self.ranking.cutoff - bound) - n_others:
                return
            by_slack = np.argpartition(slacks, n_kept)
            kept = np.zeros(len(slacks), bool)
            kept[by_slack[:n_kept]] = True
            core = self.problem.restricted(kept) if self.fits(kept) else None
            plan = core and self.plan(core, max(self.elapsed, 10 * _MOMENT))
            if core is None or plan is None:
                return
            self.eliminate(core, plan, bound + slacks[by_slack[n_kept]] * (1 - 1e-9))
            n_others *= 4

    def finish(self, problem: Problem) -> None:
        """Try the exact stages on what is left, each for as long as the next would take."""
        plan = self.plan(problem, max(2 * self.elapsed, _MOMENT))
        if self.eliminate(problem, plan, math.inf):
            return
        climb = Climb(problem, self.ranking, self.budget)
        for _ in climb.pauses():
            pass
        branching = Branching(climb.ascent, self.branching_bytes, self.ranking.k > 1)
        self.branch(branching, climb, max(self.elapsed, 10 * _MOMENT))
        if self.done or self.eliminate(problem, self.plan(problem, _QUICKER_THAN_HIGHS), math.inf):
            return
        by_program = self.suits_program(problem)
        if not by_program or problem.graph.n_states.max() > 2:
            self.branch(branching, climb, min(self.remaining / 10, 0.3))
        self.explore(problem)
        plan = None if self.done else self.plan(problem, self.remaining / 2)
        if by_program and not self.done:
            self.tighten(problem, math.inf if plan is None else plan.seconds / 2)
        if not self.done and not self.eliminate(problem, plan, math.inf):
            self.branch(branching, climb)

    def explore(self, problem: Problem) -> None:
        """Look harder for labellings, before the stages that may take long."""
        if self.done:
            return
        self.budget.report("local search")
        climb = Climb(problem, self.ranking, self.budget)
        next(climb.pauses(),0)
        climb.anneal(
            min(self.elapsed, self.remaining / 8), np.random.default_rng(self.options.seed)
        )

    def fits(self, alive: Bools) -> bool:
        n_entries = min(_NEW_ENTRIES, self.budget.memory / _BYTES_PER_NEW_ENTRY)
        return self.problem.fits(alive, n_entries)

    def restricted(self, alive: Bools) -> Problem | None:
        """Return the problem on the only states that matter; None if no labelling is left."""
        remainder = self.problem.restricted(alive)
        if remainder is None:
            self.ranking.raise_bound(math.inf, "dual ascent")
        return remainder

    def plan(self, problem: Problem, seconds: float) -> TablePlan | None:
        return plan_tables(
            problem.graph,
            self.budget,
            Want.VARIABLES,
            order=problem.order,
            hints=problem.hints,
            rival_seconds=seconds,
            seed=self.options.seed,
        )

    def eliminate(self, problem: Problem, plan: TablePlan | None, outside: float) -> bool:
        """Solve a plain problem exactly, given a bound on the labellings that it leaves out."""
        if plan is None:
            return False
        self.budget.report("elimination")
        answer = minimise_tables(problem.graph, plan, self.budget, self.ranking.k)
        if answer is not None:
            self.ranking.offer(problem.lifted(answer[0]), answer[1], "exact")
            self.ranking.raise_bound(outside, "exact")
        return answer is not None

    def suits_program(self, problem: Problem) -> bool:
        """Whether linear programming is promising: not on large or on dense problems."""
        graph = problem.graph
        limit = min(_PROGRAM_ENTRIES, self.budget.memory / _BYTES_PER_PROGRAM_ENTRY)
        return bool(graph.entry_start[-1] <= limit and graph.n_factors <= 8 * graph.n_variables)

    def tighten(self, problem: Problem, seconds: float) -> None:
        from ttmrf.inference.map.tightening import Tightening  # most models never get here

        Tightening(problem, self.ranking, self.budget.share(min(seconds, self.remaining))).run()

    @property
    def branching_bytes(self) -> int:
        memory = self.budget.memory // 2
        return min(memory, _BRANCHING_BYTES) if self.ranking.worst < math.inf else memory

    def branch(self, branching: Branching, climb: Climb, seconds: float = math.inf) -> None:
        """Branch for so long, or until the share of the tree that is done shows it is hopeless."""
        self.budget.report("branching")
        ranking, budget = self.ranking, self.budget.share(seconds)
        started, trial = time.monotonic(), self.remaining / 20
        while budget.remaining and not ranking.closed and not branching.out_of_memory:
            turn = budget.share(0.1)
            while found := branching.run(turn, ranking.cutoff, ranking.enough):
                climb.offer(*found, "branching")
            ranking.raise_bound(branching.bound, "branching")
            spent = time.monotonic() - started
            hopeless = spent > trial and spent > 10 * branching.explored * self.remaining
            if branching.finished or (hopeless and ranking.worst < math.inf):
                return
