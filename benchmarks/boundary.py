"""Log Z and marginals of a grid of spins by quimb's boundary contraction."""

import itertools
import math
from typing import Any

import numpy as np
import quimb.tensor as qtn

from ttmrf._typing import Floats

_SPIN = np.array([-1.0, 1.0])


class Grid:
    """A tensor per site, whose bonds each carry a square root of the edge's table.

    Every table is divided by its mean. That keeps a warm grid's Z within the range of a double,
    and spares quimb the time of rescaling as it goes.
    """

    def __init__(self, fields: Floats, right: Floats, down: Floats) -> None:
        self.shape = height, width = fields.shape
        self.network = qtn.TensorNetwork2D.new(
            Lx=height, Ly=width, site_tag_id="I{},{}", x_tag_id="X{}", y_tag_id="Y{}"
        )
        means = 2 * np.cosh(fields), np.cosh(right), np.cosh(down)
        self.log_scale = sum(float(np.log(mean).sum()) for mean in means)
        self.spin_up: dict[tuple[int, int], qtn.Tensor] = {}
        legs: dict[tuple[int, int], dict[str, Floats]] = {
            site: {} for site in np.ndindex(self.shape)
        }
        for name, couplings, (di, dj) in (("r", right, (0, 1)), ("d", down, (1, 0))):
            for (i, j), coupling in np.ndenumerate(couplings):
                u, s, vt = np.linalg.svd(1 + np.tanh(coupling) * np.outer(_SPIN, _SPIN))
                legs[i, j][f"{name}{i},{j}"] = u * np.sqrt(s)
                legs[i + di, j + dj][f"{name}{i},{j}"] = vt.T * np.sqrt(s)
        for (i, j), halves in legs.items():
            data = (1 + np.tanh(fields[i, j]) * _SPIN) / 2
            for half in halves.values():
                data = np.einsum("s...,sb->s...b", data, half)
            self.network |= qtn.Tensor(data.sum(0), halves, (f"I{i},{j}", f"X{i}", f"Y{j}"))
            self.spin_up[i, j] = qtn.Tensor(data[1], halves)

    def log_z(self, **setting: Any) -> float:
        z = self.network.contract_boundary(
            cutoff=0.0, equalize_norms=False, final_contract_opts={"optimize": "greedy"}, **setting
        )
        return self.log_scale + math.log(abs(z))

    def marginals(self, **setting: Any) -> Floats:
        """Return each spin's chance of +1, from the rows' environments and a sweep along each."""
        height, width = self.shape
        around = self.network.compute_x_environments(cutoff=0.0, **setting)
        chances = np.empty(self.shape)
        for i in range(height):
            sides = [around[side, i] for side in ("xmin", "xmax") if around[side, i].num_tensors]
            rims = [[side[f"Y{j}"] for side in sides] for j in range(width)]
            columns = [[*rim[:1], self.network[i, j], *rim[1:]] for j, rim in enumerate(rims)]
            lefts = list(itertools.accumulate(columns, _absorbed, initial=[]))
            right: list[qtn.Tensor] = []
            for j in reversed(range(width)):
                hole = _product([*lefts[j], *rims[j][:1], *right, *rims[j][1:]])
                chances[i, j] = (hole @ self.spin_up[i, j]) / (hole @ self.network[i, j])
                right = _absorbed(right, columns[j])
        return chances.ravel()


def _product(tensors: list[qtn.Tensor]) -> qtn.Tensor:
    total = tensors[0]
    for tensor in tensors[1:]:
        total = total @ tensor
    return total


def _absorbed(environment: list[qtn.Tensor], column: list[qtn.Tensor]) -> list[qtn.Tensor]:
    return [_product([*environment, *column])]
