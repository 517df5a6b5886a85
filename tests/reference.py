"""Random models, and their answers by enumeration."""

import numpy as np
from scipy.special import logsumexp

from ttmrf import Model


def random_model(seed, n_variables=7, n_factors=9, max_order=3, max_states=3, zeros=0.0, scale=1.0):
    rng = np.random.default_rng(seed)
    n_states = rng.integers(1, max_states + 1, n_variables)
    n_states[rng.random(n_variables) < 0.5] = max_states
    model = Model(n_states)
    for _ in range(n_factors):
        order = min(rng.integers(0, max_order + 2), max_order, n_variables)
        scope = rng.permutation(n_variables)[:order]
        energies = np.array(scale * rng.normal(size=n_states[scope]))
        model.add_factor(
            scope, energies=np.where(rng.random(energies.shape) < zeros, np.inf, energies)
        )
    return model


class Enumeration:
    """Every labelling's energy, by broadcasting the factors' tables."""

    def __init__(self, model, evidence=None):
        self.model = model
        self.energies = np.zeros(model.n_states)
        for factor in range(model.n_factors):
            axes = self._axes(model.scope(factor))
            shape = [size if axis in axes else 1 for axis, size in enumerate(model.n_states)]
            self.energies += (
                model.factor_energies(factor).transpose(np.argsort(axes)).reshape(shape)
            )
        for name, state in (evidence or {}).items():
            others = [i for i, other in enumerate(model.states(name)) if other != state]
            np.moveaxis(self.energies, model.variables.index(name), 0)[others] = np.inf
        self.log_z = float(logsumexp(-self.energies))

    def _axes(self, variables):
        return [self.model.variables.index(name) for name in variables]

    def joint(self, variables):
        probabilities = np.exp(-self.energies - self.log_z)
        return np.einsum(probabilities, range(probabilities.ndim), self._axes(variables))

    def marginals(self):
        return [self.joint([name]) for name in self.model.variables]
