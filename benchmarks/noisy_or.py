"""Two-layer diagnosis networks, and their exact answers by Heckerman's Quickscore."""

import math
from dataclasses import dataclass

import numpy as np

import ttmrf
from ttmrf import factors
from ttmrf._typing import Floats, Ints

_GRID = 1024  # every probability is a multiple of 1 / _GRID, so whole numbers are exact


@dataclass(frozen=True)
class Diagnosis:
    """Variables are the diseases and then the findings: positive, negative, unobserved."""

    priors: Floats
    parents: Ints  # a row per finding
    strengths: Floats
    leaks: Floats
    n_positive: int
    n_negative: int

    @classmethod
    def random(
        cls, diseases: int, positive: int, negative: int, parents: int, seed: int, hidden: int = 0
    ) -> "Diagnosis":
        rng, findings = np.random.default_rng(seed), positive + negative + hidden
        return cls(
            rng.integers(2, 50, diseases) / _GRID,
            np.array([rng.choice(diseases, parents, replace=False) for _ in range(findings)]),
            rng.integers(100, 900, (findings, parents)) / _GRID,
            rng.integers(1, 20, findings) / _GRID,
            positive,
            negative,
        )

    @property
    def evidence(self) -> dict[int, int]:
        states = [1] * self.n_positive + [0] * self.n_negative
        return dict(enumerate(states, len(self.priors)))

    def model(self) -> ttmrf.Model:
        n = len(self.priors)
        model = ttmrf.Model([2] * (n + len(self.leaks)))
        for disease, prior in enumerate(self.priors):
            model.add_cpt(disease, (), [1 - prior, prior])
        for finding, parents in enumerate(self.parents):
            noisy_or = factors.NoisyOr(self.strengths[finding], self.leaks[finding])
            model.add_factor((*parents, n + finding), noisy_or)
        return model

    def quickscore(self) -> tuple[float, Floats]:
        """Return log P(evidence) and each disease's posterior, from sums of whole numbers."""
        n, seen = len(self.priors), self.n_positive + self.n_negative
        misses = np.full((seen, n), _GRID, object)
        np.put_along_axis(misses, self.parents[:seen], _whole(1 - self.strengths[:seen]), axis=1)
        no_leak, negatives = _whole(1 - self.leaks[:seen]), slice(self.n_positive, seen)
        absent = _whole(1 - self.priors) * _GRID**seen
        total, with_disease = 0, np.zeros(n, object)
        stack = [(0, _whole(self.priors) * misses[negatives].prod(0), no_leak[negatives].prod())]
        while stack:  # P(positive) = 1 - P(negative), for each positive finding in turn
            finding, present, weight = stack.pop()
            if finding < self.n_positive:
                stack.append((finding + 1, present * _GRID, weight * _GRID))
                stack.append((finding + 1, present * misses[finding], -weight * no_leak[finding]))
                continue
            term = weight * math.prod(absent + present)
            total += term
            with_disease += term // (absent + present) * present
        unit = _GRID ** (n * (seen + 1) + seen)
        return math.log(total / unit), (with_disease / total).astype(float)

    def by_subsets(self, n_posteriors: int = 1) -> tuple[float, Floats]:
        """Return log P(evidence) and the first posteriors, when Quickscore would take hours."""
        log_z = self._log_evidence(1 - self.priors)
        logs = [
            self._log_evidence(np.where(np.arange(len(self.priors)) == d, 0.0, 1 - self.priors))
            for d in range(n_posteriors)
        ]
        return log_z, np.exp(np.array(logs) - log_z)

    def _log_evidence(self, absent: Floats) -> float:
        """Carry, from disease to disease, the weight of each set of findings already explained."""
        k, seen = self.n_positive, self.n_positive + self.n_negative
        strengths = np.zeros((seen, len(absent)))
        np.put_along_axis(strengths, self.parents[:seen], self.strengths[:seen], axis=1)

        def fired(weights: Floats, chances: Floats) -> Floats:
            for finding in np.flatnonzero(chances):
                halves = weights.reshape(2**finding, 2, -1)
                halves[:, 1] += chances[finding] * halves[:, 0]
                halves[:, 0] *= 1 - chances[finding]
            return weights

        weights = fired(np.eye(1, 2**k)[0], self.leaks[:k])
        for prior, rest, chances in zip(self.priors, absent, strengths.T, strict=True):
            present = fired(weights * (prior * np.prod(1 - chances[k:])), chances[:k])
            weights = rest * weights + present
        return math.log(weights[-1]) + float(np.log1p(-self.leaks[k:seen]).sum())


def _whole(probabilities: Floats) -> np.ndarray:
    return np.rint(probabilities * _GRID).astype(int).astype(object)
