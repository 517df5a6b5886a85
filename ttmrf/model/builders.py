"""Ising models and pixel grids, from the arrays in which users hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttmrf._typing import Floats, Ints
from ttmrf.errors import ModelError
from ttmrf.model.arrays import FactorArrays
from ttmrf.model.blocks import factor_block
from ttmrf.model.structured import Factor
from ttmrf.model.values import as_floats
from ttmrf.model.variables import Variables

SPINS = (-1, 1)


def ising(h: Any, J: Any, sign: int, temperature: float) -> tuple[Variables, FactorArrays]:
    """Return the parts of ``Model.from_ising``: a factor per spin, then one per coupling."""
    if sign not in (-1, 1):
        raise ModelError(f"sign must be -1 (physics) or +1 (dimod), not {sign!r}")
    if not temperature > 0:
        raise ModelError(f"temperature must be above 0, not {temperature!r}")
    names, fields = _spins(h, J)
    pairs, couplings = _listed_pairs(J, names) if isinstance(J, Mapping) else _matrix_pairs(J)
    if not (np.isfinite(fields).all() and np.isfinite(couplings).all()):
        raise ModelError(f"{'J' if np.isfinite(fields).all() else 'h'} holds a NaN or an infinity")
    if not isinstance(J, Mapping) and np.shape(J)[0] != len(names):
        raise ModelError(f"h has {len(names)} spins but J has shape {np.shape(J)}")
    spin = np.array(SPINS) * sign / temperature
    singles = np.arange(len(names))[:, None]
    blocks = [
        factor_block(names, singles, fields[:, None] * spin, "energies", 0),
        factor_block(
            names, pairs, couplings[:, None, None] * np.outer(SPINS, spin), "energies", len(names)
        ),
    ]
    return names, FactorArrays.concatenate(names.n_states, blocks)


def _spins(h: Any, J: Any) -> tuple[Variables, Floats]:
    """Name the spins, and give each its field."""
    if not isinstance(h, Mapping):
        h = as_floats(0.0 if h is None else h, "h")
        if h.ndim:
            return Variables(np.full(h.size, 2), SPINS), h.ravel()
    listed: dict[Any, Any] = dict(h) if isinstance(h, Mapping) else {}
    coupled = (
        [spin for pair in _keys(J) for spin in pair]
        if isinstance(J, Mapping)
        else range(_square_size(J))
    )
    labels = list(dict.fromkeys([*listed, *coupled]))
    if all(isinstance(label, int | np.integer) for label in labels):
        labels.sort()
    default = 0.0 if isinstance(h, Mapping) else h
    fields = as_floats([listed.get(label, default) for label in labels], "h")
    unnamed = labels == list(range(len(labels)))
    return Variables(
        np.full(len(labels), 2) if unnamed else dict.fromkeys(labels, 2), SPINS
    ), fields


def _keys(J: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    for key in J:
        if not isinstance(key, tuple) or len(key) != 2:
            raise ModelError(f"J's keys must be pairs of spins, such as (0, 1); got {key!r}")
    return list(J)


def _listed_pairs(J: Mapping[Any, Any], names: Variables) -> tuple[Ints, Floats]:
    once: dict[tuple[Any, Any], Any] = {}
    for i, j in _keys(J):
        if (j, i) not in once:
            once[i, j] = J[i, j]
        elif once[j, i] != J[i, j]:
            raise ModelError(
                f"J gives the pair ({j!r}, {i!r}) two couplings, {once[j, i]} and {J[i, j]}; "
                "each pair counts once, so list it once"
            )
    return names.indices(once), as_floats(list(once.values()), "J")


def _square_size(J: Any) -> int:
    shape = J.shape if hasattr(J, "shape") else as_floats(J, "J").shape
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ModelError(f"J must be a dict or a square matrix; got shape {shape}")
    return int(shape[0])


def _matrix_pairs(J: Any) -> tuple[Ints, Floats]:
    from scipy import sparse  # slow to import, and only needed here

    _square_size(J)
    matrix = sparse.csr_array(
        J if sparse.issparse(J) else as_floats(J, "J"), dtype=float, copy=True
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise ModelError("J holds a NaN or an infinity")
    if matrix.diagonal().any():
        i = int(np.flatnonzero(matrix.diagonal())[0])
        raise ModelError(f"J[{i}, {i}] couples a spin to itself; set the diagonal to 0")
    upper, lower = sparse.triu(matrix, format="csr"), sparse.triu(matrix.T, format="csr")
    if upper.nnz and lower.nnz:
        difference = abs(upper - lower).tocoo()
        if difference.nnz and difference.data.max() > 1e-12 * np.abs(upper.data).max():
            i, j = (int(axis[difference.data.argmax()]) for axis in difference.coords)
            raise ModelError(
                f"J[{i}, {j}] differs from J[{j}, {i}]; make J symmetric or triangular"
            )
    entries = (upper if upper.nnz else lower).tocoo()
    return np.column_stack(entries.coords), entries.data


def grid(
    unary: ArrayLike, pairwise: ArrayLike | Factor, edge_weights: tuple[ArrayLike, ArrayLike] | None
) -> tuple[Variables, FactorArrays, tuple[int, int]]:
    """Return the parts of ``Model.from_grid``: pixels, then edges to the right, then downward."""
    costs = as_floats(unary, "unary")
    if costs.ndim != 3:
        raise ModelError(f"unary must have shape (height, width, labels), not {costs.shape}")
    height, width, n_labels = costs.shape
    names = Variables(np.full(height * width, n_labels))
    pixel = np.arange(height * width, dtype=np.int32).reshape(height, width)
    ends = [(pixel[:, :-1], pixel[:, 1:]), (pixel[:-1], pixel[1:])]
    edges = np.concatenate([np.stack(pair, axis=-1).reshape(-1, 2) for pair in ends])
    scale = None
    if edge_weights is not None:
        if len(edge_weights) != 2:
            raise ModelError("edge_weights must be a pair of arrays, (right, down)")
        sides = zip(("right", "down"), edge_weights, ends, strict=True)
        scale = np.concatenate([_edge_scale(side, w, pair[0].shape) for side, w, pair in sides])
    structured = isinstance(pairwise, Factor)
    blocks = [
        factor_block(names, pixel.reshape(-1, 1), costs.reshape(-1, n_labels), "energies", 0),
        factor_block(
            names, edges, pairwise, None if structured else "energies", pixel.size, False, scale
        ),
    ]
    return names, FactorArrays.concatenate(names.n_states, blocks), (height, width)


def _edge_scale(side: str, weights: ArrayLike, shape: tuple[int, ...]) -> Floats:
    scale = as_floats(weights, f"edge_weights ({side})")
    if scale.shape not in (shape, ()):
        raise ModelError(f"edge_weights ({side}) must have shape {shape}, not {scale.shape}")
    if not np.isfinite(scale).all():
        raise ModelError(f"edge_weights ({side}) holds a NaN or an infinity")
    return np.broadcast_to(scale, shape).ravel()
