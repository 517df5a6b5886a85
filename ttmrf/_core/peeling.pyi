from ttmrf._core.graph import Graph
from ttmrf._typing import Floats, Ints

class Peel:
    source: Graph
    graph: Graph
    variable_map: Ints
    def __init__(self, source: Graph) -> None: ...
    def expand(self, marginals: Floats, factor_marginals: Floats) -> tuple[Floats, Floats]: ...
