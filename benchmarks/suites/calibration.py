"""Count how often the true error exceeds the reported one; exit with 1 if a promise is broken.

The truth is method "exact", checked against NumPy wherever its tables are small, or free fermions
on grids too wide for tables. Each model is run for log Z and for marginals, by "auto" and "tt".
"""

import argparse
import itertools
import math
import statistics
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import ttmrf
from benchmarks.families import FAMILIES, Problem, Style
from benchmarks.measure import print_table
from benchmarks.references import eliminated_log_z
from ttmrf._typing import Floats

METHODS = ("auto", "tt")
QUERIES = ("log Z", "marginals")
COUPLINGS = (0.1, 0.3, 1.0, 2.0, 4.0, 10.0, 30.0)
RANKS = (1, 2, 4, 8, 16, 32)
TOL = 1e-6
LEAST_COVERAGE = 0.95
LOOSEST_RATIO = 100.0
NOTICEABLE = 1e-9  # the true error above which the reported one must also be tight


@dataclass(frozen=True)
class Truth:
    log_z: float
    marginals: Floats
    checked: bool  # by something other than ttmrf

    @property
    def noise(self) -> float:
        """What rounding leaves uncertain in the truth itself."""
        return 1e-13 + 4e-15 * abs(self.log_z)


@dataclass(frozen=True)
class Run:
    label: str
    family: str
    method: str
    query: str
    engine: str
    true_error: float
    error: float
    converged: bool
    covered: bool
    bounds_hold: bool

    @property
    def false_claim(self) -> bool:
        return self.converged and not self.true_error <= 10 * TOL


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks calibration", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", type=int, default=14, help="of each family; four runs each")
    parser.add_argument("--families", nargs="+", default=list(FAMILIES), choices=FAMILIES)
    parser.add_argument("--time-limit", type=float, default=5.0, help="seconds for each run")
    options = parser.parse_args(arguments)
    runs: list[Run] = []
    n_checked = 0
    for family, index in itertools.product(options.families, range(options.models)):
        label, problem = drawn(family, index, options.seed)
        truth = truth_of(problem)
        n_checked += truth.checked
        for method, query, rank in _settings(family, index, options.seed):
            setting = {"method": method, "max_rank": rank, "time_limit": options.time_limit}
            runs.append(run := measured(label, family, problem, truth, query, setting))
            if run.false_claim or not run.covered or not run.bounds_hold:
                print(f"missed: {_described(run)}", flush=True)
    print(f"\n{len(runs)} runs on {len(runs) // 4} models, {n_checked} with a second reference.\n")
    report(runs)
    if broken := list(failures(runs)):
        sys.exit("\n".join(broken))
    print("Every criterion is met.")


def drawn(family: str, index: int, seed: int) -> tuple[str, Problem]:
    """Return a description and a model; the couplings come round in turn."""
    rng = np.random.default_rng([seed, index, *family.encode()])
    coupling = COUPLINGS[index % len(COUPLINGS)]
    style = Style(coupling, bool(rng.random() < 0.4), float(rng.choice([0, 0.1, 1, coupling])))
    return f"{family} {index}, {style}", FAMILIES[family](rng, style)


def _settings(family: str, index: int, seed: int) -> Iterator[tuple[str, str, int]]:
    rng = np.random.default_rng([*family.encode(), index, seed])
    for method, query in itertools.product(METHODS, QUERIES):
        yield method, query, int(rng.choice(RANKS))


def truth_of(problem: Problem) -> Truth:
    """Return the exact answers; raise AssertionError if the two references differ."""
    model, evidence = problem.model, problem.evidence
    if problem.log_z is not None:
        return Truth(problem.log_z, np.full((model.n_variables, 2), 0.5), True)
    exact = ttmrf.marginals(model, evidence, method="exact", progress=False)
    log_z = eliminated_log_z(model, evidence)
    if log_z is not None:
        free = min(set(model.variables) - evidence.keys())
        clamped = eliminated_log_z(model, evidence | {free: 0})
        np.testing.assert_allclose(exact.log_z, log_z, rtol=1e-13, atol=1e-11)
        np.testing.assert_allclose(exact[free][0], math.exp(clamped - log_z), atol=1e-10)
    return Truth(exact.log_z, exact.to_array(), log_z is not None)


def measured(
    label: str, family: str, problem: Problem, truth: Truth, query: str, setting: dict[str, Any]
) -> Run:
    ask = ttmrf.log_partition if query == "log Z" else ttmrf.marginals
    with warnings.catch_warnings(action="ignore", category=ttmrf.AccuracyWarning):
        result = ask(problem.model, problem.evidence, tol=TOL, progress=False, **setting)
    true_error, bounds_hold = abs(result.log_z - truth.log_z), True
    if query == "log Z":
        lower, upper = result.bounds
        bounds_hold = lower - truth.noise <= truth.log_z <= upper + truth.noise
    elif not result.converged or true_error <= 10 * TOL:  # else its log Z is the false claim
        true_error = float(np.abs(result.to_array() - truth.marginals).max())
    return Run(
        f"{label}, max_rank {setting['max_rank']}",
        family,
        setting["method"],
        query,
        result.method,
        true_error,
        result.error,
        result.converged,
        true_error <= result.error + truth.noise,
        bounds_hold,
    )


def _described(run: Run) -> str:
    return (
        f"{run.label}, {run.query} by {run.method} ({run.engine}): off by {run.true_error:.1e}, "
        f"reported {run.error:.1e}{', converged' * run.converged}"
        f"{', outside its bounds' * (not run.bounds_hold)}"
    )


def coverage(runs: Sequence[Run]) -> float | None:
    return statistics.fmean(run.covered for run in runs) if runs else None


def median_ratio(runs: Sequence[Run]) -> float | None:
    ratios = [run.error / run.true_error for run in runs if run.true_error > NOTICEABLE]
    return statistics.median(ratios) if ratios else None


def _by_setting(runs: Sequence[Run]) -> dict[str, list[Run]]:
    return {
        f"{method}, {query}": [run for run in runs if (run.method, run.query) == (method, query)]
        for method, query in itertools.product(METHODS, QUERIES)
    }


def report(runs: Sequence[Run]) -> None:
    header = ["runs", "answered by", "converged", "covered", "covered, tables apart"]
    header += ["false claims", "outside bounds", "median reported / true"]
    families = {run.family: [r for r in runs if r.family == run.family] for run in runs}
    for title, groups in (("family", families), ("method", _by_setting(runs))):
        print_table([title, *header], ([name, *_summary(group)] for name, group in groups.items()))


def _summary(runs: Sequence[Run]) -> list[Any]:
    engines = Counter(run.engine for run in runs)
    return [
        len(runs),
        ", ".join(f"{engine} {count}" for engine, count in engines.most_common()),
        sum(run.converged for run in runs),
        coverage(runs),
        coverage([run for run in runs if run.engine != "exact"]),
        sum(run.false_claim for run in runs),
        sum(not run.bounds_hold for run in runs),
        median_ratio(runs),
    ]


def failures(runs: Sequence[Run]) -> Iterator[str]:
    """Yield a line for each criterion that the runs fail."""
    for name, group in _by_setting(runs).items():
        if (share := coverage(group)) is not None and share < LEAST_COVERAGE:
            yield f"{name}: the error covers the truth in only {share:.1%} of the runs"
        if (ratio := median_ratio(group)) is not None and not ratio <= LOOSEST_RATIO:
            yield f"{name}: the median error is {ratio:.0f} times the true one"
    for run in runs:
        if run.false_claim or not run.bounds_hold:
            yield f"wrong: {_described(run)}"
