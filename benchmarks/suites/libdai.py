"""The experiments of Novikov et al. (2014): ttmrf's three methods beside libDAI's five.

libDAI's errors and times are stored, not live, and its times come from another machine. The models
are those of data/spin-glass, or of the whole spin-glass folder under TTMRF_CORPUS.
"""

import argparse
import json
import math
import statistics
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ttmrf
from benchmarks.measure import corpus, print_table, timed
from benchmarks.models import lattice_edges, spins
from benchmarks.references import eliminated_log_z
from ttmrf.tt import rounded_product

OURS = ("auto", "tt", "sequential")
THEIRS = {"JTREE": "JTREE", "BP": "BP", "MF": "MF", "TREEEP": "TreeEP", "TRWBP": "TRW-BP"}
METHODS = (*OURS, *THEIRS.values())
BUNDLED = Path(__file__).parents[2] / "data"
TOL = 1e-6
FLOOR = 1e-15  # where a plot puts an error of zero


@dataclass(frozen=True)
class Outcome:
    """One method on one model."""

    log_z_error: float
    marginal_error: float | None  # the largest
    seconds: float
    reported: float | None = None  # the method's own figure for the error of log Z


@dataclass(frozen=True)
class Trial:
    """One model; a method that gave no answer has None, and one never run is left out."""

    family: str
    parameters: dict[str, Any]
    outcomes: dict[str, Outcome | None]
    bound: tuple[float, float] | None = None  # what ``papers_bound`` returns


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    families: tuple[str, ...]
    parameter: str
    measure: str


_MIXED = "mixed-coupling", "wish-mixed"
_AXES = {"T": "temperature", "f": "coupling strength"}
EXPERIMENTS = (
    Experiment("temperature", "log Z, ferromagnets", ("ising-temperature",), "T", "log_z_error"),
    Experiment("coupling", "log Z, mixed couplings", _MIXED, "f", "log_z_error"),
    Experiment(
        "attractive", "log Z, attractive couplings", ("wish-attractive",), "f", "log_z_error"
    ),
    Experiment("marginals", "the worst marginal, mixed couplings", _MIXED, "f", "marginal_error"),
)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks libdai", description=__doc__)
    parser.add_argument("--plots", type=Path, default=Path("plots"), help="the folder to draw in")
    parser.add_argument("--time-limit", type=float, default=5.0, help="seconds for each run")
    options = parser.parse_args(arguments)
    print(__doc__)
    trials = list(stored_trials((corpus() or BUNDLED) / "spin-glass", options.time_limit))
    if corpus() is None:
        print("The ferromagnets are drawn here, so libDAI has no stored runs on them.\n")
        trials += drawn_ferromagnets(options.time_limit)
    options.plots.mkdir(parents=True, exist_ok=True)
    for experiment in EXPERIMENTS:
        show_experiment(experiment, trials, options.plots / f"{experiment.name}.png")
    show_papers_bound(trials, options.plots / "error-bound.png")
    show_reported_errors(trials, options.plots / "reported-error.png")
    show_families(trials)
    print(f"The plots are in {options.plots}/.")


def stored_trials(folder: Path, time_limit: float) -> Iterator[Trial]:
    for entry in json.loads((folder / "libdai-results.json").read_text())["models"]:
        model, exact = ttmrf.read(folder / entry["file"]), entry["exact"]
        outcomes = {m: run(model, m, exact["logZ"], exact["marginals"], time_limit) for m in OURS}
        for key, label in THEIRS.items():
            stored = entry["methods"][key]
            figures = map(stored.get, ("logZ_abs_error", "marginal_max_abs_error", "cpu_seconds"))
            outcomes[label] = Outcome(*figures) if stored["status"] == "ok" else None
        parameters = entry["parameters"]
        as_in_paper = (parameters["graph"], parameters["shape"]) == ("grid", [10, 10])
        bound = papers_bound(model, exact["logZ"]) if as_in_paper else None
        yield Trial(entry["family"], parameters, outcomes, bound)


def drawn_ferromagnets(time_limit: float) -> Iterator[Trial]:
    """The paper's recipe: 10x10, every coupling 1 / T, fields uniform in [-1, 1] / T."""
    edges = lattice_edges((10, 10))
    for seed in range(3):
        fields = np.random.default_rng(seed).uniform(-1, 1, 100)
        for temperature in np.logspace(-1, 3, 9).tolist():
            model = spins(edges, np.full(len(edges), 1 / temperature), fields / temperature)
            log_z = eliminated_log_z(model, {})
            outcomes = {method: run(model, method, log_z, None, time_limit) for method in OURS}
            yield Trial(
                "ising-temperature", {"T": temperature}, outcomes, papers_bound(model, log_z)
            )


def run(
    model: ttmrf.Model, method: str, log_z: float, marginals: Any, time_limit: float
) -> Outcome | None:
    """Ask for log Z and all marginals at once, as libDAI's stored runs do."""
    options = {"method": method, "time_limit": time_limit, "threads": 1, "progress": False}
    try:
        with warnings.catch_warnings(action="ignore", category=ttmrf.AccuracyWarning):
            timing = timed(partial(ttmrf.marginals, model, **options), 3, 0.05)
    except ttmrf.ResourceLimitError:
        return None
    result = timing.value
    worst = None if marginals is None else float(np.abs(result.to_array() - marginals).max())
    return Outcome(abs(result.log_z - log_z), worst, timing.seconds, result.log_z_error)


def papers_bound(model: ttmrf.Model, log_z: float) -> tuple[float, float]:
    """Return the true error of the paper's product and its bound, as log10 of a share of Z."""
    product = rounded_product(ttmrf.transfer_matrices(model), tol=TOL / model.n_variables)
    error = abs(product.sign * math.exp(product.log_abs - log_z) - 1)
    return math.log10(max(error, FLOOR)), (product.log_error_bound - log_z) / math.log(10)


def median(trials: Sequence[Trial], method: str, measure: str) -> float | None:
    """Count a run without an answer as infinitely wrong and slow."""
    outcomes = [trial.outcomes[method] for trial in trials if method in trial.outcomes]
    values = [math.inf if outcome is None else getattr(outcome, measure) for outcome in outcomes]
    return float(statistics.median(values)) if values else None


def _grouped(trials: Sequence[Trial], experiment: Experiment) -> dict[float, list[Trial]]:
    groups: dict[float, list[Trial]] = {}
    for trial in trials:
        if trial.family in experiment.families:
            groups.setdefault(trial.parameters[experiment.parameter], []).append(trial)
    return dict(sorted(groups.items()))


def show_experiment(experiment: Experiment, trials: Sequence[Trial], path: Path) -> None:
    groups = _grouped(trials, experiment)
    if not groups:
        return
    xs, axis = list(groups), _AXES[experiment.parameter]
    curves = {m: [median(groups[x], m, experiment.measure) for x in xs] for m in METHODS}
    curves = {method: curve for method, curve in curves.items() if None not in curve}
    title = f"Median error of {experiment.title}, 10x10"
    print(f"{title} (inf: no answer):\n")
    counts = [len(groups[x]) for x in xs]
    print_table([axis, "models", *curves], zip(xs, counts, *curves.values(), strict=True))
    axes = _axes(title, axis, "absolute error")
    for method, curve in curves.items():
        axes.plot(xs, np.maximum(curve, FLOOR), **_style(method))
    axes.set_xscale("log" if experiment.parameter == "T" else "linear")
    _save(axes, path)


def show_papers_bound(trials: Sequence[Trial], path: Path) -> None:
    groups = _grouped(trials, EXPERIMENTS[0])
    medians = np.array([np.median([trial.bound for trial in g], axis=0) for g in groups.values()])
    title, measure = "The paper's error bound, ferromagnets, 10x10", "log10 of |Z - estimate| / Z"
    print(f"{title}; the median {measure}:\n")
    print_table(["temperature", "true", "bound"], zip(groups, *medians.T, strict=True))
    axes = _axes(title, "temperature", measure)
    axes.plot(list(groups), medians, "o-", markersize=4, label=["true error", "bound"])
    axes.set(xscale="log", yscale="linear")
    _save(axes, path)


def show_reported_errors(trials: Sequence[Trial], path: Path) -> None:
    axes, rows = _axes("Reported against true error of log Z", "true error", "reported error"), []
    for method in ("auto", "tt"):
        outcomes = [outcome for trial in trials if (outcome := trial.outcomes[method])]
        true = np.maximum([outcome.log_z_error for outcome in outcomes], FLOOR)
        reported = np.array([outcome.reported for outcome in outcomes])
        axes.plot(true, reported, **_style(method) | {"linestyle": "none"})
        counts = len(outcomes), (true <= reported).sum()
        rows.append([method, *counts, np.median(true), np.median(reported)])
    print("Reported against true error of log Z:\n")
    print_table(["method", "answers", "covered", "median true", "median reported"], rows)
    axes.set_xscale("log")
    axes.axline((1e-9, 1e-9), (1e-8, 1e-8), color="black", linewidth=0.8, label="equal")
    _save(axes, path)


def show_families(trials: Sequence[Trial]) -> None:
    def cell(group: list[Trial], method: str) -> str:
        outcomes = [trial.outcomes[method] for trial in group]
        right = sum(bool(o and max(o.log_z_error, o.marginal_error) <= TOL) for o in outcomes)
        seconds = median(group, method, "seconds")
        return f"{right} ({1e3 * seconds:.1f})" if seconds < math.inf else str(right)

    stored = [trial for trial in trials if "JTREE" in trial.outcomes]
    groups = {t.family: [other for other in stored if other.family == t.family] for t in stored}
    print(f"Models with log Z and every marginal within {TOL:g} (and the median milliseconds).")
    print("libDAI's times are stored, not live:\n")
    print_table(
        ["family", "models", *METHODS],
        (
            [family, len(group), *(cell(group, method) for method in METHODS)]
            for family, group in (groups | {"all": stored}).items()
        ),
    )


def _axes(title: str, xlabel: str, ylabel: str) -> Any:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7.5, 4.2), layout="constrained").subplots()
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel, yscale="log")
    axes.grid(alpha=0.3)
    return axes


def _style(method: str) -> dict[str, Any]:
    ours = method in OURS
    return {
        "label": f"ttmrf {method}" if ours else f"libDAI {method}",
        "color": f"C{METHODS.index(method)}",
        "linestyle": "-" if ours else "--",
        "marker": "o" if ours else "x",
        "markersize": 4,
    }


def _save(axes: Any, path: Path) -> None:
    axes.figure.legend(loc="outside right center")
    axes.figure.savefig(path, dpi=110)
