"""Random structured factors, each with its energy written out in plain Python."""

import itertools
import math

import numpy as np

from ttmrf import Model, factors


def _cost(holds, ok=0.0, bad=math.inf):
    return ok if holds else bad


def _gate(kind, function, child_states, binary=False):
    def case(rng, n):
        parents = [2] * n if binary else rng.integers(2, 4, n).tolist()
        return kind(), (*parents, child_states(parents)), lambda x: _cost(function(x[:-1]) == x[-1])

    return case


def _additive(rng, n):
    inner = [rng.integers(0, 4, size) for size in rng.integers(2, 4, n)]
    outer = rng.integers(0, 3, 3 * n + 1)

    def energy(x):
        return _cost(outer[sum(row[a] for row, a in zip(inner, x, strict=False))] == x[-1])

    return factors.Additive(inner, outer), (*map(len, inner), 3), energy


def _noisy_energy(function, channels):
    def energy(x):
        rows = [channel[a] for channel, a in zip(channels, (*x[:-1], 0), strict=False)]
        total = sum(
            math.prod(row[b] for row, b in zip(rows, inputs, strict=True))
            for inputs in itertools.product(*(range(len(row)) for row in rows))
            if function(inputs) == x[-1]
        )
        return -math.log(total) if total else math.inf

    return energy


def _noisy_or(rng, n):
    strengths = rng.choice([0.0, 1.0, *rng.random(8)], n)
    leak = rng.choice([0.0, 0.1])
    channels = [[[1, 0], [1 - p, p]] for p in strengths] + [[[1 - leak, leak]]]
    return factors.NoisyOr(strengths, leak), (2,) * (n + 1), _noisy_energy(max, channels)


def _noisy_max(rng, n):
    channels = [[[1, 0, 0], rng.dirichlet(np.ones(3))] for _ in range(n)]
    leak = rng.dirichlet(np.ones(3))
    return factors.NoisyMax(channels, leak), (*[2] * n, 3), _noisy_energy(max, [*channels, [leak]])


def _noisy_sum(rng, n):
    channels = rng.dirichlet(np.ones(2), (n, 2))
    return factors.Noisy(factors.Sum(), channels), (*[2] * n, n + 1), _noisy_energy(sum, channels)


def _labels(make):
    def case(rng, n):
        shape = tuple(rng.integers(2, 4, n + 1).tolist())
        kind, energy = make(rng, shape)
        return kind, shape, energy

    return case


def _potts(rng, shape):
    penalty = rng.choice([1.5, -0.7, math.inf])
    return factors.Potts(penalty, 0.25), lambda x: 0.25 + _cost(len(set(x)) == 1, 0, penalty)


def _label_limit(rng, shape):
    return factors.LabelLimit(2, 0.5, 3.0), lambda x: _cost(len(set(x)) <= 2, 0.5, 3.0)


def _label_cost(rng, shape):
    costs = rng.normal(size=3)
    return factors.LabelCost(costs), lambda x: sum(costs[label] for label in set(x))


def _sparse(rng, shape):
    entries = {tuple(rng.integers(0, shape).tolist()): rng.normal() - 3 for _ in range(5)}
    kind = factors.Sparse(list(entries), list(entries.values()), 0.5)
    return kind, lambda x: entries.get(x, 0.5)


def _sum_constraint(rng, shape):
    rows = [rng.integers(-2, 3, size) / 2 for size in shape]
    return (
        factors.SumConstraint(rows, 0.7, 1.0),
        lambda x: 0.7 * abs(sum(row[a] for row, a in zip(rows, x, strict=True)) - 1),
    )


def _experts(rng, shape):
    filters, weights = rng.integers(-1, 2, (2, len(shape))), [0.5, -0.2]
    return (
        factors.FieldOfExperts(filters, weights),
        lambda x: np.log(1 + (filters @ x) ** 2 / 2) @ weights,
    )


def _linear(rng, shape):
    logics = {"all": all, "any": any, "none": lambda flags: not any(flags)}

    def term():
        pairs = [(rng.integers(len(shape)), rng.integers(2)) for _ in range(rng.integers(3))]
        return rng.integers(-1, 3), str(rng.choice(list(logics))), pairs

    def total(terms, x):
        return sum(c for c, logic, pairs in terms if logics[logic](x[i] == a for i, a in pairs))

    low, high = [term() for _ in range(4)], [term() for _ in range(4)]
    bad = rng.choice([2.0, math.inf])
    return (
        factors.LinearConstraints([(low, "<=", 2), (high, ">=", 1)], 0.1, bad),
        lambda x: _cost(total(low, x) <= 2 and total(high, x) >= 1, 0.1, bad),
    )


CASES = {
    "Sum": _gate(factors.Sum, sum, lambda parents: sum(parents) - len(parents) + 2),
    "Max": _gate(factors.Max, max, max),
    "Min": _gate(factors.Min, min, min),
    "Or": _gate(factors.Or, any, max, binary=True),
    "And": _gate(factors.And, all, max, binary=True),
    "Xor": _gate(factors.Xor, lambda x: sum(x) % 2, max, binary=True),
    "Threshold": _gate(lambda: factors.Threshold(3), lambda x: sum(x) >= 3, min),
    "Exactly": _gate(lambda: factors.Exactly(2), lambda x: sum(x) == 2, min),
    "Additive": _additive,
    "NoisyOr": _noisy_or,
    "NoisyMax": _noisy_max,
    "NoisySum": _noisy_sum,
    "Potts": _labels(_potts),
    "Constant": _labels(lambda rng, shape: (factors.Constant(1.5), lambda x: 1.5)),
    "LabelLimit": _labels(_label_limit),
    "LabelCost": _labels(_label_cost),
    "Sparse": _labels(_sparse),
    "SumConstraint": _labels(_sum_constraint),
    "FieldOfExperts": _labels(_experts),
    "LinearConstraints": _labels(_linear),
}


def model_around(name, seed, n_parents=6):
    """Return a model with one structured factor, number 0, on a shuffled scope, and evidence."""
    rng = np.random.default_rng(seed)
    kind, shape, _ = CASES[name](rng, n_parents)
    scope = rng.permutation(len(shape))
    model = Model(np.array(shape)[scope.argsort()])
    model.add_factor(scope, kind)
    for _ in range(4):
        pair = rng.permutation(scope[: len(scope) - seed % 2])[:2]
        model.add_factor(pair, energies=rng.normal(size=[model.n_states[v] for v in pair]))
    seen = [scope[0]] * (seed % 3 == 1) + [scope[-1]] * (seed % 4 >= 2)
    return model, {int(v): int(rng.integers(model.n_states[v])) for v in seen}
