"""Decompositions of the tables I(child = f(parents)). The child's axis is last."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ttmrf._typing import Floats, Ints
from ttmrf.errors import ModelError, ResourceLimitError
from ttmrf.rank_one.decomposition import Decomposition

_MOST_SUMS = 512
_WORST_ERROR = 1e-6


def maximum(n_states: Sequence[int]) -> Decomposition:
    """Decompose the maximum of parents with these state counts, at the least rank.

    >>> maximum([2, 3, 3]).rank
    3
    """
    sizes = _whole(n_states, "n_states", least=1)
    levels = np.arange(sizes.max(initial=1))
    at_most = [(np.arange(size)[:, None] <= levels).astype(float) for size in sizes]
    return Decomposition((*at_most, np.eye(len(levels)) - np.eye(len(levels), k=-1)))


def minimum(n_states: Sequence[int]) -> Decomposition:
    """Decompose the minimum of parents with these state counts, at the least rank."""
    sizes = _whole(n_states, "n_states", least=1)
    if not len(sizes):
        raise ModelError("a minimum needs at least one parent")
    levels = np.arange(sizes.min())
    at_least = [(np.arange(size)[:, None] >= levels).astype(float) for size in sizes]
    return Decomposition((*at_least, np.eye(len(levels)) - np.eye(len(levels), k=1)))


def logical_or(n_parents: int) -> Decomposition:
    """Decompose the disjunction of binary parents, at rank 2."""
    return maximum([2] * _count(n_parents))


def logical_and(n_parents: int) -> Decomposition:
    """Decompose the conjunction of binary parents, at rank 2."""
    flipped = logical_or(n_parents).padded((2,) * (n_parents + 1))
    return Decomposition(tuple(matrix[::-1] for matrix in flipped.vectors))


def xor(n_parents: int) -> Decomposition:
    """Decompose the parity of binary parents, at rank 2."""
    signs = np.array([[1.0, 1.0], [1.0, -1.0]])
    return Decomposition((*[signs] * _count(n_parents), signs / 2))


def addition(n_states: Sequence[int]) -> Decomposition:
    """Decompose the sum of parents with these state counts, at the least rank: one per sum."""
    sizes = _whole(n_states, "n_states", least=1)
    return generalised_addition([np.arange(n) for n in sizes], np.arange((sizes - 1).sum() + 1))


def generalised_addition(inner: Iterable[ArrayLike], outer: ArrayLike) -> Decomposition:
    """Decompose ``outer[sum of inner[i][parent i]]``, with one term for each possible sum.

    The terms cancel, and about one bit is lost for each sum. Raises ResourceLimitError when
    that leaves fewer than six digits.
    """
    rows = [_whole(row, f"inner[{i}]") for i, row in enumerate(inner)]
    outcomes, sums = _whole(outer, "outer", least=0), np.zeros(1, np.int64)
    for row in rows:
        sums = np.unique(sums[:, None] + row)
        if len(sums) > _MOST_SUMS:
            raise _ill_conditioned(len(sums))
    if not len(sums) or sums[0] < 0 or sums[-1] >= len(outcomes):
        raise ModelError("outer needs an entry for every sum, and no sum may be negative")
    step = max(int(np.gcd.reduce(sums - sums[0])), 1)
    exponents = (sums - sums[0]) // step
    angles = _nodes(exponents)
    system = _powers(exponents, angles)
    scale = np.abs(system).max(axis=1, keepdims=True)
    wanted = outcomes[sums, None] == np.arange(outcomes[sums].max() + 1)
    if scale.min() < 1e-150:
        raise _ill_conditioned(len(sums))
    child = np.linalg.lstsq(system / scale, wanted / scale, rcond=0.0)[0]
    rounding = np.finfo(float).eps * np.abs(system) @ np.abs(child)
    if not (np.abs(system @ child - wanted) + rounding).max() <= _WORST_ERROR:
        raise _ill_conditioned(len(sums))
    return Decomposition((*(_powers((row - row.min()) // step, angles) for row in rows), child.T))


def _powers(exponents: Ints, angles: Floats) -> Floats:
    """Return the Vandermonde matrix of the nodes tan(angle), scaled to entries of at most 1."""
    larger = np.maximum(np.abs(np.sin(angles)), np.abs(np.cos(angles)))
    sines, cosines = np.sin(angles) / larger, np.cos(angles) / larger
    return sines ** exponents[:, None] * cosines ** (exponents.max() - exponents[:, None])


def _nodes(exponents: Ints) -> Floats:
    """Spread the nodes round the circle: 1, 2, 3, ... would lose digits far faster."""
    count = len(exponents)
    if exponents[-1] == count - 1:
        return np.pi * np.arange(count) / count
    from scipy.linalg import qr  # slow to import, and only needed here

    # With gaps among the exponents, evenly spread nodes can make the system singular.
    near_one = np.geomspace(0.1 / exponents[-1], 0.75, 2 * count)
    candidates = np.pi / 4 + np.concatenate([near_one, -near_one])
    candidates = np.concatenate([candidates, -candidates])
    system = _powers(exponents, candidates)
    system /= np.abs(system).max(axis=1, keepdims=True)
    return candidates[qr(system, mode="r", pivoting=True)[1][:count]]


def _ill_conditioned(n_sums: int) -> ResourceLimitError:
    return ResourceLimitError(
        f"a real decomposition of {n_sums} or more sums cancels too much for double precision; "
        "factors.Sum and factors.Additive need none"
    )


def noisy(exact: Decomposition, channels: Iterable[ArrayLike]) -> Decomposition:
    """Pass parent i through the row-stochastic matrix ``channels[i]`` first. The rank stays.

    >>> channel = [[1.0, 0.0], [0.25, 0.75]]
    >>> noisy(logical_or(2), [channel, channel]).to_dense()[1, 1]
    array([0.0625, 0.9375])
    """
    *parents, child = exact.vectors
    matrices = [np.asarray(channel, float) for channel in channels]
    if len(matrices) != len(parents):
        raise ModelError(f"{len(parents)} parents need as many channels, not {len(matrices)}")
    for i, (matrix, parent) in enumerate(zip(matrices, parents, strict=True)):
        if matrix.shape[1:] != parent.shape[:1] or not np.isfinite(matrix).all():
            raise ModelError(f"channels[{i}] must be a finite matrix with {len(parent)} columns")
    return Decomposition((*map(np.matmul, matrices, parents), child))


def _whole(values: ArrayLike, name: str, least: int | None = None) -> Ints:
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iub"):
        raise ModelError(f"{name} must be a list of whole numbers")
    if least is not None and array.size and array.min() < least:
        raise ModelError(f"{name} holds {array.min()}; each must be at least {least}")
    return array.astype(np.int64)


def _count(n_parents: int) -> int:
    if not isinstance(n_parents, int | np.integer) or n_parents < 0:
        raise ModelError(f"n_parents must be a whole number, 0 or more; got {n_parents!r}")
    return int(n_parents)
