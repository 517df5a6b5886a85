from ttmrf._core.budget import Budget
from ttmrf._core.table_tree import TableTree
from ttmrf._typing import Ints

class TablePass:
    states: Ints
    def __init__(
        self, tree: TableTree, budget: Budget, minimising: bool, returning: bool
    ) -> None: ...
