"""A lower bound on a noisy-or or noisy-max, around one variable: the strongest cause at work.

With F_i the distribution function of input i, P(child = y) is the product of the F_i(y), times
1 - exp(-total), where the total adds up the strengths log(F_i(y) / F_i(y - 1)). A cause saves less
energy the more are at work already. So to credit each weaker cause with what it would save beside
the strongest alone is exact for two causes, and a lower bound for more.
"""

from collections.abc import Iterator
from typing import TypeGuard

import numpy as np

from ttmrf._typing import Floats, Ints
from ttmrf.model.chain import Reading, TooLargeError
from ttmrf.model.kinds.deterministic import Max, Or
from ttmrf.model.kinds.noisy import Noisy
from ttmrf.model.lowering.gadget import Gadget
from ttmrf.model.structured import Factor


def has_causes(kind: Factor) -> TypeGuard[Noisy]:
    return isinstance(kind, Noisy) and isinstance(kind.f, Max | Or)


def strongest_cause(kind: Noisy, reading: Reading, exact_at: Ints) -> Gadget:
    """Return one hidden variable, with a pairwise table to each axis.

    The bound is tight at each row of ``exact_at``, whose stronger causes are all told apart.
    """
    sizes = [len(channel) for channel in kind.inputs]
    fixed = np.append(reading.fixed[:-1], np.zeros(len(sizes) - len(kind.channels), int))
    # Every label of every input gets a place in one flat list.
    owner, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum([0, *sizes])
    settled = np.zeros(len(owner), bool)
    settled[(starts[:-1] + fixed)[fixed >= 0]] = True
    if (len(owner) + len(exact_at)) * len(owner) * len(reading.labels(-1)) > reading.room:
        raise TooLargeError
    rows, child = [], []
    for y in reading.labels(-1).tolist():
        below = np.concatenate([channel[:, :y].sum(axis=1) for channel in kind.inputs])
        level = np.concatenate([channel[:, y : y + 1].sum(axis=1) for channel in kind.inputs])
        with np.errstate(divide="ignore", invalid="ignore"):
            costs = 0.0 - np.log(below + level)
            strengths = np.where(below > 0, np.log1p(level / below), np.inf)
        base = strengths[settled].sum()
        causes = np.flatnonzero((fixed[owner] < 0) & (strengths > 0) & (base < np.inf))
        causes = causes[np.argsort(-strengths[causes], kind="stable")]
        pinned = exact_at[exact_at[:, -1] == y, :-1] + starts[: len(kind.channels)]
        for at_work, weaker in _cases(causes, owner, pinned):
            total = base + strengths[at_work].sum()
            row = costs.copy()
            row[np.setdiff1d(causes, [*at_work, *weaker])] = np.inf
            row[np.isin(owner, owner[at_work])] = np.inf
            row[at_work] = costs[at_work]
            row[weaker] -= _energy(total) - _energy(total + strengths[weaker])
            rows.append(row)
            leak = row[starts[len(kind.channels)] :].sum()
            child.append(np.where(np.arange(reading.shape[-1]) == y, _energy(total) + leak, np.inf))
    tables = np.split(np.array(rows), starts[1:], axis=1)[: len(kind.channels)]
    star = Gadget(len(reading.shape))
    centre = star.hidden(len(rows), star.n_axes + 1)
    for axis, table in enumerate([*tables, np.array(child)]):
        star.add((centre, axis), table)
    return star


def _cases(causes: Ints, owner: Ints, pinned: Ints) -> Iterator[tuple[list[int], Ints]]:
    """Yield the strongest causes at work, and those that may join them. No labelling fits two."""
    split: set[tuple[int, ...]] = {()}
    for labels in pinned:
        active = causes[np.isin(causes, labels)].tolist()
        split.update(tuple(active[:count]) for count in range(len(active) - 1))
    pending: list[tuple[list[int], Ints]] = [([], causes)]
    while pending:
        at_work, weaker = pending.pop()
        if tuple(at_work) not in split:
            yield at_work, weaker
            continue
        yield at_work, weaker[:0]
        for place, cause in enumerate(weaker.tolist()):
            rest = weaker[place + 1 :]
            pending.append(([*at_work, cause], rest[owner[rest] != owner[cause]]))


def _energy(total: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return 0.0 - np.log(-np.expm1(-total))
