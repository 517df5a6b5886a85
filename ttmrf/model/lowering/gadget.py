"""Tables on hidden variables that do not form a plain chain."""

from dataclasses import dataclass, field

from ttmrf._typing import Floats


@dataclass
class Gadget:
    """Variables 0 ... n - 1 are the factor's axes. Hidden ones, which those decide, follow."""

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
