"""The ways to solve a problem, by the name that ``method`` gives them."""

import math
from collections.abc import Callable

from ttmrf._core.budget import Budget
from ttmrf.errors import ResourceLimitError
from ttmrf.inference.map.problem import Problem
from ttmrf.inference.map.ranking import Ranking
from ttmrf.inference.map.search import Search
from ttmrf.inference.options import Options
from ttmrf.inference.table_plan import table_size

_BYTES_PER_ENTRY = 16


def _auto(problem: Problem, ranking: Ranking, budget: Budget, options: Options) -> None:
    Search(problem, ranking, budget, options).run()


def _exact(problem: Problem, ranking: Ranking, budget: Budget, options: Options) -> None:
    search = Search(problem, ranking, budget, options)
    plain = _plain(search)
    if plain is None:
        return
    plan = search.plan(plain, math.inf)
    if not search.eliminate(plain, plan, math.inf) and budget.interruption is None:
        size = table_size(plain.graph, order=plain.order, hints=plain.hints)
        raise ResourceLimitError(
            f"exact elimination needs a table of about 2^{size.log2_entries:.0f} entries, beyond "
            "time_limit or memory_limit; use method='auto', which also proves its answers"
        )


def _plain(search: Search) -> Problem | None:
    problem, memory = search.problem, search.budget.memory
    if not problem.fits(problem.alive, memory / _BYTES_PER_ENTRY):
        raise ResourceLimitError(
            f"method={search.options.method!r} needs every factor as a table, and those do not fit "
            f"in {memory} bytes; use method='auto'"
        )
    return search.restricted(problem.alive)


METHODS: dict[str, Callable[[Problem, Ranking, Budget, Options], None]] = {
    "auto": _auto,
    "exact": _exact,
}
