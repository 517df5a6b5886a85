"""Synthetic models that several suites use."""

import numpy as np

import ttmrf
from ttmrf._typing import Floats


def spin_glass_arrays(
    height: int, width: int, coupling: float, field: float, seed: int
) -> tuple[Floats, Floats, Floats]:
    """Draw uniform fields, couplings to the right and couplings downward, in that order."""
    rng = np.random.default_rng(seed)
    return (
        rng.uniform(-field, field, (height, width)),
        rng.uniform(-coupling, coupling, (height, width - 1)),
        rng.uniform(-coupling, coupling, (height - 1, width)),
    )


def spin_glass(
    height: int, width: int, coupling: float, field: float, seed: int, shuffle: bool = False
) -> ttmrf.Model:
    """Return a grid whose log weight is the sum of h s plus the sum of c s s."""
    fields, right, down = spin_glass_arrays(height, width, coupling, field, seed)
    site = np.arange(height * width)
    if shuffle:
        site = np.random.default_rng(seed + 1).permutation(site)
    site = site.reshape(height, width)
    spin = np.array([-1.0, 1.0])
    model = ttmrf.Model(np.full(site.size, 2))
    model.add_factors(site.reshape(-1, 1), log_weights=fields.reshape(-1, 1) * spin)
    for first, second, c in ((site[:, :-1], site[:, 1:], right), (site[:-1], site[1:], down)):
        edges = np.column_stack([first.ravel(), second.ravel()])
        model.add_factors(edges, log_weights=c.reshape(-1, 1, 1) * np.outer(spin, spin))
    return model
