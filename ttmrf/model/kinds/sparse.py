"""Factors that have one energy nearly everywhere."""

import numpy as np
from numpy.typing import ArrayLike

from ttmrf._typing import Floats, Ints, Shape
from ttmrf.errors import ModelError
from ttmrf.model.kinds import parameters
from ttmrf.model.structured import Factor


class Constant(Factor):
    """The same energy for every labelling."""

    def __init__(self, energy: float) -> None:
        self.energy = float(parameters.energies(energy, "Constant: energy"))

    def energies(self, shape: Shape, states: Ints) -> Floats:
        return np.full(len(states), self.energy)


class Sparse(Factor):
    """Energy ``values[i]`` at the state indices ``labels[i]``, and ``default`` everywhere else."""

    def __init__(self, labels: ArrayLike, values: ArrayLike, default: float = 0.0) -> None:
        self.labels = parameters.indices(labels, "Sparse: labels", 2)
        self.values = parameters.energies(values, "Sparse: values", 1)
        self.default = float(parameters.energies(default, "Sparse: default"))
        if len(self.labels) != len(self.values):
            raise ModelError(
                f"Sparse: {len(self.labels)} rows of labels need as many values, "
                f"not {len(self.values)}"
            )
        keys = _keys(self.labels)
        self._by_key = np.argsort(keys)
        self._keys = keys[self._by_key]
        repeats = np.flatnonzero(self._keys[1:] == self._keys[:-1])
        if len(repeats):
            twice = self.labels[self._by_key[repeats[0]]].tolist()
            raise ModelError(f"Sparse: the labels {twice} are listed twice")

    def check(self, shape: Shape) -> None:
        if self.labels.shape[1] != len(shape):
            raise ModelError(f"Sparse has rows of {self.labels.shape[1]} labels, not {len(shape)}")
        outside = (self.labels >= np.array(shape, int)).any(axis=1)
        if outside.any():
            row = self.labels[outside.argmax()].tolist()
            raise ModelError(f"Sparse: the labels {row} lie outside a table of shape {shape}")

    def energies(self, shape: Shape, states: Ints) -> Floats:
        if not len(self.values):
            return np.full(len(states), self.default)
        keys = _keys(states)
        nearest = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        listed = self._keys[nearest] == keys
        return np.where(listed, self.values[self._by_key[nearest]], self.default)


def _keys(rows: Ints) -> np.ndarray:
    """View each row as one sortable item; a flat position could overflow."""
    padded = np.zeros((len(rows), rows.shape[1] + 1), np.int64)
    padded[:, 1:] = rows
    return padded.view(f"V{padded.shape[1] * 8}").ravel()
