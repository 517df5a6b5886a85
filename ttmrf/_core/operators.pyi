from ttmrf._core.budget import Budget
from ttmrf._core.graph import Graph
from ttmrf._core.schedule import Schedule

class Operators:
    schedule: Schedule
    graph: Graph
    def __init__(self, schedule: Schedule, graph: Graph, budget: Budget) -> None: ...
