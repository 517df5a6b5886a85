"""Log Z and marginals from ten variables to a million; joint tables; sampling."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

import ttmrf
from benchmarks.measure import Row, corpus, print_rows, timed
from benchmarks.models import spin_glass, spin_glass_arrays
from benchmarks.references import eliminated_log_z, free_fermion_log_z
from benchmarks.suites.batches import evidence_row

SHAPES = ((5, 2), (10, 10), (32, 32), (320, 32), (3200, 32), (31_250, 32))
N_SAMPLES = 10_000


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks queries", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    print_rows(rows(parser.parse_args(arguments).seed))


def rows(seed: int) -> Iterator[Row]:
    for side in (10, 32):
        yield sampling_row(side, seed)
    for side in (10, 32):
        yield joint_row(side, seed)
    for height, width in SHAPES:
        yield from size_rows(height, width, seed)
    if corpus() is None:  # the suite of batches then has no network
        row = evidence_row(random_network(37, seed), 5, seed)
        yield replace(row, work=row.work.replace("alarm", "a random network of 37 variables"))


def random_network(n: int, seed: int) -> ttmrf.Model:
    """Each variable has three states, and one or two parents among the ten before it."""
    rng, names = np.random.default_rng(seed), [f"v{i}" for i in range(n)]
    model = ttmrf.Model(dict.fromkeys(names, 3))
    for i, child in enumerate(names):
        parents = rng.permutation(names[max(i - 10, 0) : i])[: rng.integers(1, 3)].tolist()
        model.add_cpt(child, parents, rng.dirichlet([1] * 3, [3] * len(parents)))
    return model


def sampling_row(side: int, seed: int) -> Row:
    """The error is the marginals' root mean square; chance alone gives about 0.004."""
    model = spin_glass(side, side, 1.0, 1.0, seed)
    timing = timed(partial(ttmrf.sample, model, n=N_SAMPLES, seed=seed, threads=1), 3)
    samples = timing.value
    misses = samples.weights @ samples.states - ttmrf.marginals(model).to_array()[:, 1]
    effective = f"effective size {samples.effective_size / N_SAMPLES:.2%}"
    work = f"{N_SAMPLES:,} samples, {side}x{side} spin glass ({effective})"
    return Row(work, timing.seconds, timing.megabytes, float(np.sqrt(np.mean(misses**2))))


def joint_row(side: int, seed: int) -> Row:
    """The error is against a log Z for each entry, by NumPy where its tables are small enough."""
    model = spin_glass(side, side, 1.0, 1.0, seed)
    spins = [0, side * (side + 1) // 2, side * side - 1]
    timing = timed(partial(ttmrf.joint, model, variables=spins, threads=1))
    logs = []
    for states in np.ndindex(2, 2, 2):
        evidence = dict(zip(spins, states, strict=True))
        log_z = eliminated_log_z(model, evidence)
        logs.append(
            ttmrf.log_partition(model, evidence, tol=1e-9).log_z if log_z is None else log_z
        )
    truth = np.exp(logs - np.logaddexp.reduce(logs))
    error = float(np.abs(timing.value.table.ravel() - truth).max())
    work = f"joint of three distant spins, {side}x{side} spin glass"
    return Row(work, timing.seconds, timing.megabytes, error)


def size_rows(height: int, width: int, seed: int) -> Iterator[Row]:
    """Without fields, free fermions give log Z and every marginal is 1/2."""
    model = spin_glass(height, width, 1.0, 0.0, seed)
    log_z = free_fermion_log_z(*spin_glass_arrays(height, width, 1.0, 0.0, seed)[1:])
    for name, query in (("log Z", ttmrf.log_partition), ("marginals", ttmrf.marginals)):
        timing = timed(partial(query, model, threads=1), 50, 1.0)
        result = timing.value
        error = abs(result.log_z - log_z)
        if query is ttmrf.marginals:
            error = max(error, float(np.abs(result.to_array() - 0.5).max()))
        work = f"{name}, {height * width:,} spins ({height}x{width})"
        work += "" if result.converged else ", not converged"
        yield Row(work, timing.seconds, timing.megabytes, error)
