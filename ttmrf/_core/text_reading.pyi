from collections.abc import Callable

from ttmrf._core.scanner import Scanner
from ttmrf._typing import Floats, Ints

def wholes(text: Scanner, count: int, least: int, most: int, what: str) -> Ints: ...
def uai_scopes(
    text: Scanner, n_factors: int, n_states: Ints, max_order: int, max_entries: int
) -> tuple[Ints, Ints, Ints]: ...
def uai_tables(
    text: Scanner, table_start: Ints, after_length: Callable[[], None] | None = None
) -> Floats: ...
def fg_factors(
    text: Scanner, n_factors: int, max_order: int, max_entries: int, max_omitted: int
) -> tuple[Ints, Ints, Ints, Ints, Ints, Floats]: ...
