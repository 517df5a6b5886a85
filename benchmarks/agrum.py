"""Hand a Bayesian network to pyAgrum."""

from typing import Any

import numpy as np

import ttmrf


def bayes_net(model: ttmrf.Model) -> Any:
    """Copy a model whose variables are numbered and whose factors are all CPTs."""
    import pyagrum

    network = pyagrum.BayesNet()
    for variable, n_states in enumerate(model.n_states):
        network.add(pyagrum.LabelizedVariable(str(variable), "", n_states))
    for factor in range(model.n_factors):
        *parents, child = model.scope(factor)
        for parent in reversed(parents):  # pyAgrum's first axis runs fastest
            network.addArc(parent, child)
        network.cpt(child).fillWith(np.exp(-model.factor_energies(factor)).ravel().tolist())
    return network
