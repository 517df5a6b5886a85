"""What every factor that is a formula, and not a table, has in common."""

import math
from abc import ABC, abstractmethod

import numpy as np

from ttmrf._typing import Floats, Ints, Shape
from ttmrf.errors import ResourceLimitError

MAX_TABLE_ENTRIES = 2**27
_ROWS_AT_ONCE = 2**16


class Factor(ABC):
    """A kind of factor with its parameters. One immutable object may serve many scopes."""

    is_cpt = False
    """Whether this is the distribution of the scope's last variable given the others."""

    def check(self, shape: Shape) -> None:  # noqa: B027
        """Raise ModelError if the factor cannot apply to variables with these state counts."""

    @abstractmethod
    def energies(self, shape: Shape, states: Ints) -> Floats:
        """Return the energy of each row of ``states``, which is (k, len(shape))."""

    def table(self, shape: Shape) -> Floats:
        """Return all the energies; raise ResourceLimitError if there are too many."""
        size = math.prod(shape)
        if size > MAX_TABLE_ENTRIES:
            raise ResourceLimitError(
                f"{type(self).__name__} on {len(shape)} variables has more than "
                f"{MAX_TABLE_ENTRIES} entries, too many to write out as a table"
            )
        strides = np.array([math.prod(shape[i + 1 :]) for i in range(len(shape))], np.int64)
        flat = np.empty(size)
        for start in range(0, size, _ROWS_AT_ONCE):
            places = np.arange(start, min(start + _ROWS_AT_ONCE, size))
            flat[places] = self.energies(shape, places[:, None] // strides % np.array(shape, int))
        return flat.reshape(shape)
