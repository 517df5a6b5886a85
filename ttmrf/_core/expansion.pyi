from ttmrf._core.ascent import Ascent
from ttmrf._core.budget import Budget
from ttmrf._typing import Ints

def expand(ascent: Ascent, budget: Budget, start: Ints, most_slack: float) -> Ints: ...
