"""Synthetic models that several suites use."""

import numpy as np

import ttmrf
from ttmrf._typing import Floats, Ints


def lattice_edges(shape: tuple[int, ...], periodic: bool = False) -> Ints:
    """Return the edges along the last axis first; sites are in row-major order."""
    site, parts = np.arange(np.prod(shape)).reshape(shape), []
    for axis in reversed(range(len(shape))):
        pairs = np.stack([site, np.roll(site, -1, axis)], axis=-1)
        parts.append((pairs if periodic else np.delete(pairs, -1, axis)).reshape(-1, 2))
    return np.concatenate(parts)


def spins(edges: Ints, couplings: Floats, fields: Floats) -> ttmrf.Model:
    """Return the model whose log weight is the sum of h s plus the sum of c s s."""
    spin, model = np.array([-1.0, 1.0]), ttmrf.Model(np.full(fields.size, 2))
    model.add_factors(np.arange(fields.size)[:, None], log_weights=fields.reshape(-1, 1) * spin)
    model.add_factors(edges, log_weights=couplings.reshape(-1, 1, 1) * np.outer(spin, spin))
    return model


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
    edges, fields = lattice_edges((height, width)), fields.ravel()
    if shuffle:
        site = np.random.default_rng(seed + 1).permutation(height * width)
        edges, fields = site[edges], fields[np.argsort(site)]
    return spins(edges, np.append(right, down), fields)


def _smooth_noise(height: int, width: int, depth: int, rng: np.random.Generator) -> Floats:
    """Draw ``depth`` fields of unit variance whose features are some 20 pixels across."""
    from scipy.ndimage import gaussian_filter

    fields = gaussian_filter(rng.normal(size=(height, width, depth)), (6, 6, 0))
    return fields / fields.std()


def segmentation_costs(
    height: int, width: int, n_labels: int, seed: int, noise: float = 0.1
) -> Floats:
    """Return the distance from each pixel of a noisy colour image to each colour of a palette."""
    rng = np.random.default_rng(seed)
    image = 0.5 + 0.2 * _smooth_noise(height, width, 3, rng)
    image += noise * rng.normal(size=image.shape)
    return np.linalg.norm(image[:, :, None] - rng.random((n_labels, 3)), axis=-1)


def stereo_costs(height: int, width: int, n_labels: int, seed: int) -> Floats:
    """Return whole matching costs, up to 60, for each disparity between two noisy views."""
    rng = np.random.default_rng(seed)
    layers = _smooth_noise(height, width, 4, rng).argmax(axis=-1)
    disparity = rng.choice(n_labels, 4, replace=False)[layers]
    right = 25 * _smooth_noise(height, width, 1, rng)[..., 0] + rng.normal(0, 15, (height, width))
    left = np.take_along_axis(right, (np.arange(width) - disparity) % width, axis=1)
    left += rng.normal(0, 10, left.shape)
    shifted = np.stack([np.roll(right, d, axis=1) for d in range(n_labels)], axis=-1)
    return np.minimum(np.abs(left[..., None] - shifted).round(), 60)


def grid_edges(height: int, width: int) -> Ints:
    """Return the pairs of neighbours in a grid that is numbered row by row."""
    site = np.arange(height * width).reshape(height, width)
    ends = [(site[:, :-1], site[:, 1:]), (site[:-1], site[1:])]
    return np.concatenate([np.stack(pair, axis=-1).reshape(-1, 2) for pair in ends])
