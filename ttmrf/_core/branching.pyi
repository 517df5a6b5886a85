from ttmrf._core.ascent import Ascent
from ttmrf._core.budget import Budget
from ttmrf._typing import Ints

class Branching:
    bound: float
    explored: float
    stopped: bool
    def __init__(self, ascent: Ascent, memory: int, every: bool) -> None: ...
    def run(self, budget: Budget, cutoff: float, enough: float) -> tuple[Ints, float] | None: ...
