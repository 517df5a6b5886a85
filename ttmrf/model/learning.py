"""Learn a chain from a function's values alone, in the manner of Angluin's automaton learner.

Two labellings of the first variables share a hidden state if their energies differ by a constant
on every test labelling of the rest. Each fresh labelling that the chain gets wrong becomes a test.
Like a cross approximation this asks for few entries, but it gives no negative weights.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ttmrf._typing import Floats, Ints
from ttmrf.model.chain import Chain, Reading, TooLargeError, check_deadline, distinct_rows

_MOST_STATES = 1024
_ROUNDS = 12
_HELD_OUT = 4096
_NEW_TESTS = 24
_CELLS_AT_ONCE = 2**20
_SAME = 2.0**-36  # relative difference below which two energies count as equal
_AGREES = 1e-8

Energies = Callable[[Ints], Floats]


def learn_chain(energies: Energies, reading: Reading) -> Chain:
    """Return a chain that matches on a held-out sample; raise TooLargeError if none is found."""
    rng = np.random.default_rng(0)
    tests = np.concatenate([_staircase(reading), _tilted(reading, _NEW_TESTS, rng)])
    for _ in range(_ROUNDS):
        moves, costs, paths = _hypothesis(energies, reading, tests)
        sample = np.concatenate([_tilted(reading, _HELD_OUT, rng), _spliced(reading, paths, rng)])
        truth, guess = energies(sample), _follow(moves, costs, sample[:, reading.axes])
        misses = np.abs(np.subtract(truth, guess, out=np.zeros(len(truth)), where=truth != guess))
        if misses.max() <= _AGREES and np.isfinite(truth).any():
            return replace(Chain.from_moves(moves, costs, reading.room), error=float(misses.max()))
        tests = np.concatenate([tests, sample[misses > _AGREES][:_NEW_TESTS]])
    raise TooLargeError


def _hypothesis(
    energies: Energies, reading: Reading, tests: Ints
) -> tuple[list[Ints], list[Floats], list[Ints]]:
    """Return the chain's moves and costs, and after each link a labelling for each state."""
    prefixes, offsets = np.zeros((1, len(reading.shape)), np.int64), np.zeros(1)
    moves, costs, paths = [], [], []
    for link, axis in enumerate(reading.axes.tolist()):
        labels, rest = reading.labels(axis), reading.axes[link + 1 :]
        longer = prefixes.repeat(len(labels), axis=0)
        longer[:, axis] = np.tile(labels, len(prefixes))
        suffixes = tests[distinct_rows(tests[:, rest])[0]]
        suffixes[:, reading.axes[: link + 1]] = 0
        values = _crossed(energies, longer, suffixes, reading.deadline)
        least = values.min(axis=1)
        possible = least < np.inf
        values, longer, least = values[possible], longer[possible], least[possible]
        unit = _SAME * np.abs(values).max(initial=1.0, where=values < np.inf)
        first, targets = distinct_rows(np.rint((values - least[:, None]) / unit))
        if not 0 < len(first) <= _MOST_STATES:
            raise TooLargeError
        sources, columns = np.divmod(np.flatnonzero(possible), len(labels))
        moves.append(np.full((len(prefixes), reading.shape[axis]), -1))
        costs.append(np.full(moves[-1].shape, np.inf))
        moves[-1][sources, labels[columns]] = targets
        costs[-1][sources, labels[columns]] = least - offsets[sources]
        prefixes, offsets = longer[first], least[first]
        paths.append(prefixes)
    return moves, costs, paths


def _crossed(energies: Energies, prefixes: Ints, suffixes: Ints, deadline: float) -> Floats:
    values = np.empty((len(prefixes), len(suffixes)))
    step = max(1, _CELLS_AT_ONCE // suffixes.size)
    for start in range(0, len(prefixes), step):
        check_deadline(deadline)
        rows = (prefixes[start : start + step, None] + suffixes).reshape(-1, suffixes.shape[1])
        values[start : start + step] = energies(rows).reshape(-1, len(suffixes))
    return values


def _follow(moves: list[Ints], costs: list[Floats], labels: Ints) -> Floats:
    state, total = np.zeros(len(labels), np.int64), np.zeros(len(labels))
    for move, cost, label in zip(moves, costs, labels.T, strict=True):
        total += cost[state, label]
        state = np.maximum(move[state, label], 0)
    return total


def _observed(reading: Reading, rows: Ints) -> Ints:
    return np.where(reading.fixed < 0, np.minimum(rows, np.array(reading.shape) - 1), reading.fixed)


def _staircase(reading: Reading) -> Ints:
    """Return the constant labellings, and those that count upwards from the end of the chain."""
    n = len(reading.shape)
    steps = np.arange(n + 1)[:, None] > np.argsort(reading.axes[::-1])
    constants = np.arange(max(reading.shape))[:, None].repeat(n, axis=1)
    return _observed(reading, np.concatenate([steps, constants]))


def _tilted(reading: Reading, count: int, rng: np.random.Generator) -> Ints:
    """Draw rows that each favour some labels: uniform rows would never have extreme counts."""
    uniform = rng.integers(0, reading.shape, (count, len(reading.shape)))
    favourite = rng.integers(0, max(reading.shape), (count, 1))
    share = rng.beta(0.7, 0.5, (count, 1))
    return _observed(reading, np.where(rng.random(uniform.shape) < share, favourite, uniform))


def _spliced(reading: Reading, paths: list[Ints], rng: np.random.Generator) -> Ints:
    """Draw rows that pass through the chain's states evenly, however rarely those are reached."""
    rows = _tilted(reading, _HELD_OUT, rng)
    for link, block in enumerate(np.array_split(rows, len(paths))):
        read = reading.axes[: link + 1]
        block[:, read] = rng.choice(paths[link], len(block))[:, read]
    return rows
