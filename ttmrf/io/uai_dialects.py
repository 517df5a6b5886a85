"""UAI files from pyAgrum and pgmpy, which do not order a table's entries as the standard does."""

import re
import warnings
from dataclasses import replace

import numpy as np

from ttmrf._core.scanner import Scanner
from ttmrf.errors import FormatError
from ttmrf.io.tables import are_conditional, from_first_fastest, one_table_per_child
from ttmrf.model.arrays import FactorArrays

# What pyAgrum leaves after the state counts, and after the length of a table.
_PYAGRUM_BAYES = re.compile(rb" \r?\n\d+\r?\n\d[\d ]*\d   # ")
_PYAGRUM_MARKOV = re.compile(rb"\s+\d+ # nbr Factors")
_PYAGRUM_INDENT = re.compile(rb"\r?\n  \S")
_PYAGRUM_AXES = re.compile(rb" # \{([\d, ]*)\}")


class Dialect:
    """The order of a file's tables. Make it when ``text`` has just read the state counts."""

    def __init__(self, text: Scanner, directed: bool) -> None:
        self._text, self._directed = text, directed
        self._pyagrum = (_PYAGRUM_BAYES if directed else _PYAGRUM_MARKOV).match(text.ahead())
        self._noted_axes: list[list[int]] = []
        look = self._check_indent if directed else self._note_axes
        self.after_length = look if self._pyagrum else None

    def standardise(self, arrays: FactorArrays) -> None:
        """Make the tables follow their scopes, and mark the CPTs, in place."""
        if not self._directed:
            self._follow_noted_axes(arrays)
            return
        arrays.is_cpt[:] = are_conditional(arrays)
        if self._pyagrum:
            _reverse_parents(arrays)
        elif not arrays.is_cpt.all() and one_table_per_child(arrays):
            _try_first_fastest(arrays)

    def _check_indent(self) -> None:
        """A person might type such comments too, but hardly with this layout as well."""
        self._pyagrum = self._pyagrum and _PYAGRUM_INDENT.match(self._text.ahead())

    def _note_axes(self) -> None:
        found = _PYAGRUM_AXES.match(self._text.ahead())
        if found is None:
            raise self._text.error(
                "pyAgrum wrote this file, but the comment that gives the order of this table is "
                "gone; save the model again, or use ttmrf.from_pyagrum"
            )
        self._noted_axes.append(list(map(int, re.findall(rb"\d+", found[1]))))

    def _follow_noted_axes(self, arrays: FactorArrays) -> None:
        """pyAgrum lists a scope in any order; its comment has the variables, fastest first."""
        for factor, axes in enumerate(self._noted_axes):
            scope = arrays.scope_of(factor)
            if sorted(axes) != sorted(scope.tolist()):
                raise FormatError(f"pyAgrum's comment on table {factor} does not match its scope")
            scope[:] = axes[::-1]


def _reverse_parents(arrays: FactorArrays) -> None:
    """In pyAgrum's tables the first parent changes faster than the last."""
    several = np.flatnonzero(arrays.orders > 2).tolist()
    for scope in map(arrays.scope_of, several):
        scope[:-1] = scope[-2::-1]
    if several:
        _warn("the file has pyAgrum's comments", "pyAgrum 3.3 writes them, first parent fastest")


def _try_first_fastest(arrays: FactorArrays) -> None:
    """pgmpy leaves no mark, but its tables are distributions only when read the other way."""
    other = replace(arrays, energies=from_first_fastest(arrays))
    if are_conditional(other).all():
        arrays.energies[:], arrays.is_cpt[:] = other.energies, True
        _warn("the rows do not sum to 1 as they stand", "pgmpy writes them, first variable fastest")


def _warn(sign: str, order: str) -> None:
    warnings.warn(
        f"{sign}, so the BAYES tables were read as {order}, and not in UAI's own order; "
        "a .bif file would leave no doubt",
        stacklevel=2,
    )
