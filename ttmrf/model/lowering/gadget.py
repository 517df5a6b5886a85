"""Tables on hidden variables that do not form a plain chain."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ttmrf._typing import Bools, Floats, Shape


@dataclass
class Gadget:
    """Variables 0 ... n - 1 are the factor's axes. Hidden ones follow."""

    n_axes: int
    widths: list[int] = field(default_factory=list)
    stages: list[int] = field(default_factory=list)  # how many axes are read before each can go
    scopes: list[tuple[int, ...]] = field(default_factory=list)
    tables: list[Floats] = field(default_factory=list)
    are_cpts: bool = False  # whether each table is the distribution of its last variable

    def hidden(self, width: int, stage: int) -> int:
        """Add a hidden variable, and return its number."""
        self.widths.append(width)
        self.stages.append(stage)
        return self.n_axes + len(self.widths) - 1

    def add(self, scope: tuple[int, ...], energies: Floats) -> None:
        self.scopes.append(scope)
        self.tables.append(energies)


def switchboard(switches: Sequence[tuple[Floats, Bools]], shape: Shape) -> Gadget:
    """Give each switch a hidden variable, to be minimised over. Several settings may be allowed."""
    gadget = Gadget(len(shape))
    for costs, allowed in switches:
        setting = gadget.hidden(len(costs), len(shape) + 1)
        gadget.add((setting,), costs)
        tables = {size: np.where(allowed[:, :size], 0.0, np.inf) for size in set(shape)}
        for axis, size in enumerate(shape):
            gadget.add((setting, axis), tables[size])
    return gadget
