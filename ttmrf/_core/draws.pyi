from ttmrf._core.budget import Budget
from ttmrf._core.guide import Guide
from ttmrf._typing import Floats, Ints

def draw(guide: Guide, uniforms: Floats, budget: Budget) -> tuple[Ints, Floats]: ...
