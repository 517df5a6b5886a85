"""A sampler for dimod's binary quadratic models. Importing this module needs dimod."""

from dataclasses import fields
from typing import Any

import dimod
import numpy as np

import ttmrf
from ttmrf.errors import ModelError
from ttmrf.inference.options import Options
from ttmrf.model.model import Model


class Sampler(dimod.Sampler):
    """Finds a model's lowest states or, given ``beta``, draws from its Boltzmann distribution.

    >>> Sampler().sample_ising({"a": 1}, {("a", "b"): -1}).first.energy.item()
    -2.0
    """

    @property
    def parameters(self) -> dict[str, list]:
        return {name: [] for name in ("num_reads", "beta", *(own.name for own in fields(Options)))}

    @property
    def properties(self) -> dict[str, Any]:
        return {}

    def sample(
        self, bqm: Any, num_reads: int = 1, beta: float | None = None, **options: Any
    ) -> Any:
        """Return the ``num_reads`` lowest distinct states, or as many independent samples.

        ``info`` has ``optimal`` for the former and ``effective_size`` for the latter, whose
        importance weights are in the vector ``log_weight``. Other options are those of the queries.
        """
        options = self.remove_unknown_kwargs(**options)
        if beta is not None and not 0 <= beta < np.inf:
            raise ModelError(f"beta must be finite, and 0 or more; got {beta!r}")
        labels, values = list(bqm.variables), np.array(sorted(bqm.vartype.value), np.int8)
        model = _model(bqm, labels, values, 1.0 if beta is None else beta)
        vectors: dict[str, Any] = {}
        info: dict[str, Any]
        if beta is not None:
            drawn = ttmrf.sample(model, n=num_reads, **options)
            states, info = drawn.states, {"effective_size": drawn.effective_size}
            vectors["log_weight"] = drawn.log_weights
        elif num_reads == 1:
            best = ttmrf.solve_map(model, **options)
            states = best.state[None]
            info = {"optimal": best.optimal, "lower_bound": best.lower_bound}
        else:
            lowest = ttmrf.top_k(model, k=num_reads, **options)
            states, info = lowest.states, {"optimal": lowest.optimal}
        return dimod.SampleSet.from_samples_bqm((values[states], labels), bqm, info=info, **vectors)


def _model(bqm: Any, labels: list, values: np.ndarray, beta: float) -> Model:
    linear, (rows, columns, quadratic), offset = bqm.to_numpy_vectors(labels)
    model = Model(np.full(len(labels), 2))
    singles = np.multiply.outer(beta * linear.astype(float), values)
    pairs = np.multiply.outer(beta * quadratic.astype(float), np.outer(values, values))
    model.add_factors(np.arange(len(labels))[:, None], energies=singles)
    model.add_factors(np.column_stack([rows, columns]), energies=pairs)
    model.add_factor((), energies=beta * float(offset))
    return model
