"""Log Z and all marginals of the UAI 2014 models, beside the stored runs of pyAgrum and Merlin."""

import argparse
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import ttmrf
from benchmarks.cases import Case, cases
from benchmarks.measure import corpus, print_table, timed

TOLERANCE = 1e-6
PEERS = {"pyAgrum": "pyAgrum", "merlin_bte": "Merlin exact", "merlin_wmb": "Merlin WMB"}


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks uai", description=__doc__)
    parser.add_argument("names", nargs="*", help="beginnings of model names (default: all)")
    parser.add_argument("--methods", nargs="+", default=["auto", "tt"], choices=["auto", "tt"])
    parser.add_argument("--time-limit", type=float, default=20.0, help="seconds for each run")
    options = parser.parse_args(arguments)
    if corpus() is None:
        parser.error("set TTMRF_CORPUS to the folder that holds uai/reference.json")
    print("One thread and 4 GB each. The peers' seconds are stored, from another machine.\n")
    header = ["model"]
    for method in options.methods:
        header += [f"{method}: seconds", "MB", "true error", "reported"]
    counts: Counter[str] = Counter()

    def row(case: Case) -> list[Any]:
        counts["models"] += 1
        cells: list[Any] = [case.name]
        for method in options.methods:
            cells += run(case, method, options.time_limit, counts)
        return cells + [stored(case, peer, counts) for peer in PEERS]

    print_table([*header, *PEERS.values()], map(row, cases("uai", options.names)))
    print(f"Of {counts['models']} models, within {TOLERANCE:g} on log Z and every marginal:")
    for method in options.methods:
        print(f"- {method}: {counts[method]}; error understated on {counts[method + ' missed']}")
    for peer, label in PEERS.items():
        print(f"- {label} (stored): {counts[peer]}")


def run(case: Case, method: str, time_limit: float, counts: Counter[str]) -> list[Any]:
    model, evidence = case.load()
    limits = {"time_limit": time_limit, "memory_limit": 4e9, "threads": 1, "progress": False}
    try:
        with warnings.catch_warnings(action="ignore", category=ttmrf.AccuracyWarning):
            timing = timed(lambda: ttmrf.marginals(model, evidence, method=method, **limits), 1)
    except ttmrf.ResourceLimitError:
        return ["no answer", None, None, None]
    result = timing.value
    marginal_error = case.marginal_error(result)
    error = max(abs(result.log_z - case.log_z), marginal_error)
    counts[method] += result.converged and error <= TOLERANCE
    counts[method + " missed"] += error > result.error + case.reference["marginal_tolerance"]
    return [timing.seconds, round(timing.megabytes), error, result.error]


def stored(case: Case, peer: str, counts: Counter[str]) -> Any:
    result = case.reference["peers"][peer]
    if not result["ok"]:
        return result["failure"]
    error = max(abs(result.get("log_z_error", 0.0)), result["marginal_error"])
    counts[peer] += error <= TOLERANCE
    return result["seconds"] if error <= TOLERANCE else f"{result['seconds']} (off by {error:.1g})"
