"""libDAI's factor graph files."""

from typing import IO

import numpy as np

from ttmrf._core import text_reading
from ttmrf._core.scanner import Scanner
from ttmrf.io import limits
from ttmrf.io.tables import table_factors
from ttmrf.model.model import Model
from ttmrf.model.variables import Variables


def read(stream: IO[bytes]) -> Model:
    """Read a factor graph. Its labels, in ascending order, are the variables' names."""
    text = Scanner(stream)
    n_factors = text.whole(0, limits.MAX_FACTORS, "the number of factors")
    scope_start, labels, counts, lines, table_start, energies = text_reading.fg_factors(
        text, n_factors, limits.MAX_TABLE_ORDER, limits.MAX_ENTRIES, limits.MAX_OMITTED_ENTRIES
    )
    if text.more():
        raise text.expected(f"the end of the file after {n_factors} factors")
    distinct, first, scope = np.unique(labels, return_index=True, return_inverse=True)
    n_states = counts[first]
    for at in np.flatnonzero(counts != n_states[scope])[:1]:
        factor = np.searchsorted(scope_start, at, "right") - 1
        raise text.error(
            f"factor {factor} gives variable {labels[at]} {counts[at]} states, "
            f"but an earlier one gave it {n_states[scope[at]]}",
            lines[factor],
        )
    has_gaps = len(distinct) and distinct[-1] >= len(distinct)
    names = Variables(
        dict(zip(distinct.tolist(), n_states.tolist(), strict=True)) if has_gaps else n_states
    )
    return Model.from_arrays(names, table_factors(names, scope_start, scope, table_start, energies))
