"""Pairwise models from NetworkX graphs."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttmrf._typing import Floats
from ttmrf.errors import ModelError
from ttmrf.model.arrays import FactorArrays
from ttmrf.model.blocks import factor_block
from ttmrf.model.model import Model
from ttmrf.model.structured import Factor
from ttmrf.model.values import Domain, as_floats
from ttmrf.model.variables import Variables


def from_networkx(
    graph: Any,
    states: int | Iterable[Hashable] | None = None,
    *,
    unary: str | ArrayLike = "unary",
    pairwise: str | ArrayLike | Factor = "pairwise",
    weight: str | None = "weight",
) -> Model:
    """Build a model with a variable for each node and a factor for each edge, from energies.

    ``unary`` and ``pairwise`` each name an attribute, or are one table (or structured factor)
    tied across all. A node may lack its attribute. An edge's energies are multiplied by its
    ``weight`` attribute, if it has one. A node's states are its "states" attribute, or else
    ``states`` (a count or names), or else as many as it has unary energies.

    An undirected edge has no first end, so its table must be symmetric; use a DiGraph for others.
    """
    if not hasattr(graph, "is_directed"):
        raise ModelError(f"expected a NetworkX graph, not {type(graph).__name__}")
    own = dict(graph.nodes(data=unary)) if isinstance(unary, str) else dict.fromkeys(graph, unary)
    own = {node: table for node, table in own.items() if table is not None}
    if not isinstance(states, str) and isinstance(states, Iterable):
        states = list(states)
    names = Variables({node: _states(graph, node, states, own) for node in graph})
    edges = list(graph.edges(data=True))
    scales = as_floats([data.get(weight, 1) for *_, data in edges], f"the attribute {weight!r}")
    if scales.ndim != 1 or not np.isfinite(scales).all():
        raise ModelError(f"each edge's {weight!r} must be a finite number")
    shared = not isinstance(pairwise, str)
    for *ends, data in edges[:1] if shared else edges:
        _check_edge(ends, pairwise if shared else data.get(pairwise), graph.is_directed())
    blocks = _blocks(names, [(node,) for node in own], unary, own.values(), np.ones(len(own)), 0)
    tables = (data[pairwise] for *_, data in edges)
    blocks += _blocks(names, [edge[:2] for edge in edges], pairwise, tables, scales, len(own))
    return Model.from_arrays(names, FactorArrays.concatenate(names.n_states, blocks))


def _states(graph: Any, node: Hashable, default: Any, unary: dict[Hashable, Any]) -> Any:
    states = graph.nodes[node].get("states", default)
    if states is None and node not in unary:
        raise ModelError(f"node {node!r} has no states: give states=, or its unary energies")
    return np.size(unary[node]) if states is None else states


def _check_edge(ends: list[Hashable], table: Any, directed: bool) -> None:
    place = f"edge {tuple(ends)}"
    if table is None:
        raise ModelError(f"{place} has no table: give pairwise=, or set the attribute it names")
    if directed or isinstance(table, Factor):
        return
    energies = as_floats(table, place)
    if not np.array_equal(energies, energies.T, equal_nan=True):
        raise ModelError(f"{place} has a table that is not symmetric; use a DiGraph")


def _blocks(
    names: Variables, scopes: list[tuple], given: Any, tables: Iterable, scales: Floats, first: int
) -> list[FactorArrays]:
    """Pack one tied block or, if ``given`` names an attribute, a block for each table."""
    indices = names.indices(scopes)

    def block(rows: slice, values: Any) -> FactorArrays:
        domain: Domain | None = None if isinstance(values, Factor) else "energies"
        start = first + rows.start
        return factor_block(names, indices[rows], values, domain, start, False, scales[rows])

    if not isinstance(given, str):
        return [block(slice(0, None), given)]
    return [block(slice(i, i + 1), table) for i, table in enumerate(tables)]
