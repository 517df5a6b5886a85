from ttmrf._core.budget import Budget
from ttmrf._core.graph import Graph

def gauged(
    graph: Graph, budget: Budget, coldness: float = 1.0, max_sweeps: int = 20, weight: float = 0.5
) -> Graph: ...
