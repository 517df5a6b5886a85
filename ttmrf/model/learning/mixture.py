"""A chain that interpolates, for a smooth function with too many running totals to list.

After each link a few labellings of the first variables are kept. Every other one stands for the
non-negative mixture of its nearest kept ones that matches its weights on the test labellings.
"""

from dataclasses import replace

import numpy as np

from ttmrf._typing import Floats, Ints
from ttmrf.model.chain import Chain, Reading, TooLargeError
from ttmrf.model.learning.probes import Energies, extend, first_tests, held_out

_MOST_STATES = 128
_NEIGHBOURS = 10
_TESTS = 48
_CLOSE_ENOUGH = 1e-11  # relative error of a weight, at one link
_WORST_MISS = 0.25  # on an energy


def learn_mixture(energies: Energies, reading: Reading) -> Chain:
    """Return a chain with its largest error on a held-out sample; raise TooLargeError if poor."""
    rng, room = np.random.default_rng(0), reading.room
    tests = first_tests(reading, _TESTS, rng)
    prefixes, offsets = np.zeros((1, len(reading.shape)), np.int64), np.zeros(1)
    links, paths = [], []
    for link, axis in enumerate(reading.axes.tolist()):
        longer, values = extend(energies, reading, link, prefixes, tests)
        room -= len(prefixes) * reading.shape[axis] * _MOST_STATES
        if values.max() == np.inf or room < 0:
            raise TooLargeError
        means = values.mean(axis=1)
        kept, shares = _interpolation(values - means[:, None])
        with np.errstate(divide="ignore"):
            costs = (means[:, None] - np.log(shares)).reshape(len(prefixes), -1, len(kept))
        links.append(np.full((len(prefixes), reading.shape[axis], len(kept)), np.inf))
        links[-1][:, reading.labels(axis)] = costs - offsets[:, None, None]
        prefixes, offsets = longer[kept], means[kept]
        paths.append(prefixes)
    sample = held_out(reading, paths, rng)
    miss = float(np.abs(energies(sample) - _follow(links, sample[:, reading.axes])).max())
    if not miss <= _WORST_MISS:
        raise TooLargeError
    return replace(Chain.from_links(links, summed=True), error=miss)


def _interpolation(profiles: Floats) -> tuple[list[int], Floats]:
    """Keep rows of energies, worst explained first, and give every row as a mixture of those."""
    from scipy.optimize import nnls  # slow to import, and only needed here

    count = len(profiles)
    shares = np.zeros((count, min(count, _MOST_STATES)))
    distances, misses = np.full(shares.shape, np.inf), np.full(count, np.inf)
    stale = np.zeros(count, bool)  # whether rows have been kept since this one was fitted
    kept: list[int] = []
    while misses.max() > _CLOSE_ENOUGH:
        row = int(misses.argmax()) if kept else int(np.abs(profiles).sum(axis=1).argmax())
        if stale[row]:
            near = distances[row, : len(kept)].argsort()[:_NEIGHBOURS]
            ratios = np.exp(np.minimum(profiles[row] - profiles[np.array(kept)[near]], 300.0)).T
            weights = nnls(ratios, np.ones(len(ratios)), maxiter=1000)[0]
            shares[row], stale[row] = 0.0, False
            shares[row, near], misses[row] = weights, np.abs(ratios @ weights - 1).max()
        elif len(kept) < shares.shape[1]:
            distances[:, len(kept)] = np.abs(profiles - profiles[row]).max(axis=1)
            shares[row], misses[row], stale[:] = np.arange(shares.shape[1]) == len(kept), 0.0, True
            kept.append(row)
        elif misses[row] > _WORST_MISS:
            raise TooLargeError
        else:
            misses[row] = 0.0  # as good as it gets: refit the others
    return kept, shares[:, : len(kept)]


def _follow(links: list[Floats], labels: Ints) -> Floats:
    weights, total = np.ones((len(labels), 1)), np.zeros(len(labels))
    for link, column in zip(links, labels.T, strict=True):
        reached = np.empty((len(labels), link.shape[2]))
        for label in np.unique(column):
            rows, least = column == label, link[:, label].min()
            reached[rows] = weights[rows] @ np.exp(least - link[:, label])
            total[rows] += least
        sums = np.maximum(reached.sum(axis=1), np.finfo(float).tiny)
        weights, total = reached / sums[:, None], total - np.log(sums)
    return total
