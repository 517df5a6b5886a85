from ttmrf._core.budget import Budget
from ttmrf._core.graph import Graph
from ttmrf._typing import Ints

class MiniBuckets:
    def __init__(self, graph: Graph, order: Ints, max_size: float, budget: Budget) -> None: ...
