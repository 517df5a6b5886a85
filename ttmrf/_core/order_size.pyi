from ttmrf._core.graph import Graph
from ttmrf._typing import Ints

def measure_order(graph: Graph, order: Ints) -> tuple[int, float, float]: ...
