"""Random trains, and dense references for them."""

import numpy as np

from ttmrf.tt import TensorTrain


def random_cores(seed, shape, rank, decay=0.0):
    """Return cores whose bonds' weights fall by ``decay`` decades, in a random gauge."""
    rng = np.random.default_rng(seed)
    ranks = [1, *[rank] * (len(shape) - 1), 1]
    cores, turn = [], np.ones((1, 1))
    for left, n_states, right in zip(ranks, shape, ranks[1:], strict=False):
        core = rng.normal(size=(left, n_states, right)) * np.logspace(0, -decay, right)
        core = np.tensordot(turn.T, core, 1)
        turn = np.linalg.qr(rng.normal(size=(right, right)))[0]
        cores.append(core @ turn)
    return cores


def random_train(seed, shape, rank, decay=0.0):
    return TensorTrain(random_cores(seed, shape, rank, decay))


def contract(cores):
    """Return the product of cores, outer bonds included."""
    tensor = cores[0]
    for core in cores[1:]:
        tensor = np.tensordot(tensor, core, 1)
    return tensor


def distance(found, expected):
    return np.linalg.norm(found.ravel() - expected.ravel()) / np.linalg.norm(expected)


def svd_rounding(cores, max_rank):
    """Return the textbook rounding of cores: a sweep of QRs, then one of SVDs."""
    cores = list(cores)
    for k in range(len(cores) - 1):
        q, r = np.linalg.qr(cores[k].reshape(-1, cores[k].shape[2]))
        cores[k] = q.reshape(len(cores[k]), -1, len(r))
        cores[k + 1] = np.tensordot(r, cores[k + 1], 1)
    for k in range(len(cores) - 1, 0, -1):
        u, s, v = np.linalg.svd(cores[k].reshape(len(cores[k]), -1), full_matrices=False)
        cores[k] = v[:max_rank].reshape(-1, *cores[k].shape[1:])
        cores[k - 1] = cores[k - 1] @ (u * s)[:, :max_rank]
    return cores
