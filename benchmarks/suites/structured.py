"""Savicky and Vomlel's tables and junction trees, and structured factors beside pyAgrum."""

import argparse
import math
from collections.abc import Iterator, Sequence

import numpy as np

import ttmrf
from benchmarks import agrum
from benchmarks.measure import Row, print_rows, print_table, timed
from benchmarks.noisy_or import Diagnosis
from benchmarks.suites.exact import pyagrum_rows
from ttmrf import Model, factors, rank_one
from ttmrf._typing import Floats
from ttmrf.model.lowering.tabulation import tabulated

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
_MOST_BITS = 26  # of a clique that the peer is allowed to try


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


def rows(seed: int) -> Iterator[Row]:
    ranks = list(rank_rows(seed))
    seconds, error = sum(row[-1] for row in ranks), max(row[-2] for row in ranks)
    yield Row("decompose, the 56 tables of Savicky and Vomlel", seconds, error=error)
    for sizes in ((20, 5, 5, 8), (24, 8, 10, 12), (100, 10, 20, 30), (500, 20, 20, 30)):
        yield from _diagnosis_rows(Diagnosis.random(*sizes, seed))
    yield _poisson_binomial_row(seed)


def _diagnosis_rows(network: Diagnosis) -> Iterator[Row]:
    """Time all the posteriors. pyAgrum gets plain tables, and then ttmrf's chains as CPTs."""
    model, evidence, diseases = network.model(), network.evidence, range(len(network.priors))
    work = (
        f"noisy-or posteriors: {len(diseases)} diseases, {network.n_positive} positive and "
        f"{network.n_negative} negative findings of {network.parents.shape[1]} parents"
    )
    run = timed(lambda: ttmrf.marginals(model, evidence, threads=1))
    log_z, posteriors = network.quickscore() if network.n_positive <= 10 else network.by_subsets()
    found = [run.value[disease][1] for disease in diseases[: len(posteriors)]]
    error = max(abs(run.value.log_z - log_z), float(np.abs(found - posteriors).max()))
    for peer, largest_table in (("pyAgrum", 2**40), ("pyAgrum, parents divorced", 1)):
        seconds = None
        if largest_table == 1 or network.parents.shape[1] < 20:
            seconds = _agrum_seconds(tabulated(model, largest_table), evidence, posteriors)
        peer += "" if seconds else " (too large)"
        yield Row(work, run.seconds, run.megabytes, error, peer, seconds)


def _agrum_seconds(model: Model, evidence: dict[int, int], posteriors: Floats) -> float | None:
    import pyagrum

    network = agrum.bayes_net(model)

    def engine() -> "pyagrum.LazyPropagation":
        inference = pyagrum.LazyPropagation(network)
        inference.setNumberOfThreads(1)
        inference.setEvidence(evidence)
        inference.setTargets(set(range(len(posteriors))))
        return inference

    def solve() -> list[float]:
        inference = engine()
        return [inference.posterior(disease)[1] for disease in range(len(posteriors))]

    tree = pyagrum.JunctionTreeGenerator().junctionTree(network)
    if max(len(tree.clique(node) - set(evidence)) for node in tree.nodes()) > _MOST_BITS:
        return None
    run = timed(solve)
    np.testing.assert_allclose(run.value, posteriors, atol=1e-9)
    return run.seconds


def _poisson_binomial_row(seed: int, n: int = 200) -> Row:
    chances, exact = np.random.default_rng(seed).uniform(0.05, 0.95, n), np.ones(1, np.longdouble)
    for chance in chances:
        exact = np.convolve(exact, [1 - chance, chance])
    model = Model([2] * n + [n + 1])
    model.add_factors(np.arange(n)[:, None], weights=np.column_stack([1 - chances, chances]))
    model.add_factor(range(n + 1), factors.Sum())
    run = timed(lambda: ttmrf.marginals(model, threads=1))
    error = float(np.abs(run.value[n] / exact - 1).max())
    return Row(f"Sum of {n} parents, relative error", run.seconds, run.megabytes, error)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks structured", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args(arguments).seed
    print("Ranks found by decompose for t = 0...6 (the paper's Tables 1 and 2)\n")
    print_table(["function", "m", "found", "paper", "squared error", "seconds"], rank_rows(seed))
    print("Junction tree entries for the sum of m binary parents (the paper's Figure 6)\n")
    header = ["m", "one table", "parents divorced", "paper", "hidden variable", "paper"]
    print_table(header, junction_tree_rows())
    print_rows(rows(seed))
    print_rows(pyagrum_rows("bif"))
