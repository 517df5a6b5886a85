"""Savicky and Vomlel's tables and junction trees, and structured factors beside pyAgrum."""

import argparse
import math
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.measure import print_table, timed
from ttmrf import Model, factors, rank_one
from ttmrf._typing import Floats

# Tables 1 and 2 of the paper: for m parents, the rank at t = 0, 1, ..., 6.
PAPER_RANKS = {
    ("threshold", 2): (1, 2, 2, 1, 1, 1, 1),
    ("threshold", 3): (1, 2, 3, 2, 1, 1, 1),
    ("threshold", 4): (1, 2, 3, 3, 2, 1, 1),
    ("threshold", 5): (1, 2, 3, 4, 3, 2, 1),
    ("exactly", 2): (2, 2, 2, 1, 1, 1, 1),
    ("exactly", 3): (2, 3, 3, 2, 1, 1, 1),
    ("exactly", 4): (2, 3, 4, 3, 2, 1, 1),
    ("exactly", 5): (2, 3, 4, 4, 3, 2, 1),
}


def boolean_table(name: str, m: int, t: int) -> Floats:
    ones = np.indices((2,) * m).sum(axis=0)
    return np.eye(2)[(ones >= t if name == "threshold" else ones == t).astype(int)]


def rank_rows(seed: int) -> Iterator[list]:
    for (name, m), published in PAPER_RANKS.items():
        tables = [boolean_table(name, m, t) for t in range(len(published))]
        run = timed(lambda tables=tables: [rank_one.decompose(t, seed=seed) for t in tables], 1)
        errors = [((f.to_dense() - t) ** 2).sum() for f, t in zip(run.value, tables, strict=True)]
        ranks = [" ".join(map(str, row)) for row in ([f.rank for f in run.value], published)]
        yield [name, m, *ranks, float(max(errors)), run.seconds]


def junction_tree_rows() -> Iterator[list]:
    for m in (4, 8, 16, 32):
        direct = Model([2] * m + [m + 1])
        direct.add_factor(range(m + 1), factors.Sum())
        hidden = rank_one.hidden_variable_network(direct).junction_tree_size()
        divorced = rank_one.hidden_variable_network(_divorced_sum(m)).junction_tree_size()
        formula = (2 * m**3 + 15 * m**2 - 11 * m) // 6 + 2 * m * int(math.log2(m)) - 1
        yield [m, math.prod(direct.n_states), divorced, formula, hidden, 3 * m**2 + 4 * m + 1]


def _divorced_sum(m: int) -> Model:
    """Add m binary variables pair by pair, in a balanced tree of tables."""
    n_states = [2] * m
    for pair in range(m - 1):
        n_states.append(2 * n_states[2 * pair] - 1)
    model = Model(n_states)
    for pair in range(m - 1):
        scope = (2 * pair, 2 * pair + 1, m + pair)
        model.add_factor(scope, energies=factors.Sum().table(tuple(n_states[v] for v in scope)))
    return model


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks structured", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args(arguments).seed
    print("Ranks found by decompose for t = 0...6 (the paper's Tables 1 and 2)\n")
    print_table(["function", "m", "found", "paper", "squared error", "seconds"], rank_rows(seed))
    print("Junction tree entries for the sum of m binary parents (the paper's Figure 6)\n")
    header = ["m", "one table", "parents divorced", "paper", "hidden variable", "paper"]
    print_table(header, junction_tree_rows())
