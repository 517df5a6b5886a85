"""Rebuild the generated models in this folder."""

from pathlib import Path

import numpy as np

import ttmrf
from ttmrf import factors


def four_digits(log_weights):
    return np.vectorize(lambda weight: float(f"{weight:.4g}"))(np.exp(log_weights))


def spin_glass(rng, side=32):
    site, spin = np.arange(side * side).reshape(side, side), np.array([-1, 1])
    ends = (site[:, :-1], site[:, 1:]), (site[:-1], site[1:])
    edges = np.concatenate([np.stack(pair, axis=-1).reshape(-1, 2) for pair in ends])
    fields, couplings = rng.uniform(-1, 1, (site.size, 1)), rng.uniform(-1, 1, (len(edges), 1, 1))
    model = ttmrf.Model([2] * site.size)
    model.add_factors(site.reshape(-1, 1), weights=four_digits(fields * spin))
    model.add_factors(edges, weights=four_digits(couplings * np.outer(spin, spin)))
    return model


def segmentation(rng, height=32, width=48, noise=0.55):
    row, column = np.mgrid[:height, :width]
    disc = np.hypot(row - 15, column - 14) < 10
    bar = (abs(row - 16) < 12) & (abs(column - 35) < 5)
    picture = 2 * disc + bar + rng.normal(0, noise, (height, width))
    unary = ((picture[..., None] - np.arange(3)) ** 2 / (2 * noise**2)).round(2)
    right, down = (np.where(abs(np.diff(picture, axis=axis)) > 1.5, 0.8, 1.2) for axis in (1, 0))
    return ttmrf.Model.from_grid(unary, factors.Potts(1.0), (right, down))


if __name__ == "__main__":
    here = Path(__file__).parent
    ttmrf.write(spin_glass(np.random.default_rng(0)), here / "spin-glass-32x32.uai.gz")
    ttmrf.write(segmentation(np.random.default_rng(0)), here / "segmentation-32x48.h5")
