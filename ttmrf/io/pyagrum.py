"""From pyAgrum's Bayesian networks and Markov random fields."""

from typing import Any

from ttmrf.errors import ModelError
from ttmrf.model.model import Model


def from_pyagrum(network: Any) -> Model:
    """Convert a BayesNet or a MarkovRandomField. States are named by pyAgrum's labels, as text."""
    directed = hasattr(network, "topologicalOrder") and not hasattr(network, "utility")
    if not hasattr(network, "cpt" if directed else "factors"):
        raise ModelError(f"expected a BayesNet or MarkovRandomField, not {type(network).__name__}")
    nodes = sorted(network.nodes())
    model = Model({own.name(): own.labels() for own in map(network.variable, nodes)})
    # A tensor's array has its axes in the reverse order of its names, which begin with the child.
    if directed:
        for tensor in map(network.cpt, nodes):
            model.add_cpt(tensor.names[0], tensor.names[:0:-1], tensor.toarray())
    else:
        for tensor in map(network.factor, sorted(network.factors(), key=sorted)):
            model.add_factor(tensor.names[::-1], weights=tensor.toarray())
    return model
