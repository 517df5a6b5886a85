from ttmrf._core.graph import Graph

class Neighbours:
    graph: Graph
    def __init__(self, graph: Graph) -> None: ...
