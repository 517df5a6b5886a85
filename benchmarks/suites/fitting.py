"""Fit Ising models, and Bayesian networks beside pyAgrum's counting and its EM."""

import argparse
from collections.abc import Iterator, Sequence

import numpy as np

import ttmrf
from benchmarks.agrum import bayes_net
from benchmarks.measure import Row, print_rows, timed
from benchmarks.models import spin_glass

_SAMPLES = 20_000


def rows(seed: int) -> Iterator[Row]:
    for side, share in ((4, 0.0), (10, 0.0), (10, 0.1)):
        yield _ising_row(side, share, seed)
    yield _network_row(100, _SAMPLES, 0.0, seed)
    yield _network_row(8, 500, 0.1, seed)


def _masked(model: ttmrf.Model, n: int, share: float, seed: int) -> np.ma.MaskedArray:
    states = ttmrf.sample(model, n=n, seed=seed).states
    return np.ma.array(states, mask=np.random.default_rng(seed).random(states.shape) < share)


def _ising_row(side: int, share: float, seed: int) -> Row:
    """The error is the couplings' root mean square; sampling alone gives about 0.01."""
    truth, start = spin_glass(side, side, 1.0, 0.5, seed), spin_glass(side, side, 0, 0, seed)
    data = _masked(truth, _SAMPLES, share, seed)
    run = timed(lambda: ttmrf.fit(start, data, threads=1), 3)
    pairs = range(side * side, truth.n_factors)
    misses = [run.value.model.factor_energies(f) - truth.factor_energies(f) for f in pairs]
    error = float(np.sqrt(np.mean((np.reshape(misses, (-1, 4)) @ [-1, 1, 1, -1] / 4) ** 2)))
    work = f"fit a {side}x{side} Ising model to {_SAMPLES} rows, {share:.0%} missing"
    return Row(work, run.seconds, run.megabytes, error)


def _network(n: int, concentration: float, seed: int) -> ttmrf.Model:
    """Each variable has three states, and two parents among the five before it."""
    rng, model = np.random.default_rng(seed), ttmrf.Model([3] * n)
    for child in range(n):
        parents = rng.permutation(np.arange(max(child - 5, 0), child))[:2]
        model.add_cpt(child, parents, rng.dirichlet([concentration] * 3, [3] * len(parents)))
    return model


def _network_row(n: int, n_rows: int, share: float, seed: int) -> Row:
    """Both read one DataFrame from one start. The error is the largest gap between their CPTs."""
    import pandas as pd
    import pyagrum

    data, start = _masked(_network(n, 4.0, seed), n_rows, share, seed), _network(n, 1e3, seed)
    frame, network = pd.DataFrame(data).astype("Int64"), bayes_net(start)
    texts = frame.astype("string").fillna("?").rename(columns=str)

    def peer() -> "pyagrum.BayesNet":
        learner = pyagrum.BNLearner(texts, network)
        learner.setNumberOfThreads(1)
        if share:
            learner.useEMWithDiffCriterion(1e-4, 0.0)
        return learner.learnParameters(network)

    run, rival = timed(lambda: ttmrf.fit(start, frame, threads=1), 3), timed(peer, 3)
    theirs = ttmrf.from_pyagrum(rival.value)
    error = 0.0
    for f in range(n):
        scope = [int(name) for name in theirs.scope(f)]
        axes = [start.scope(scope[-1]).index(v) for v in scope]
        ours = run.value.model.factor_energies(scope[-1]).transpose(axes)
        error = max(error, float(np.abs(np.exp(-ours) - np.exp(-theirs.factor_energies(f))).max()))
    work = f"fit a Bayesian network of {n} variables to {n_rows} rows, {share:.0%} missing"
    return Row(work, run.seconds, run.megabytes, error, "pyAgrum", rival.seconds)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks fitting", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    print_rows(rows(parser.parse_args(arguments).seed))
