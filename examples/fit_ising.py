"""Recover the couplings of a 10x10 Ising model from 20,000 of its samples."""

import numpy as np

import ttmrf

rng = np.random.default_rng(0)
site = np.arange(100).reshape(10, 10)
edges = [(i, i + 1) for i in site[:, :-1].flat] + [(i, i + 10) for i in site[:-1].flat]
couplings = rng.uniform(-0.7, 0.7, len(edges))
fields = rng.uniform(-0.3, 0.3, site.size)
truth = ttmrf.Model.from_ising(fields, dict(zip(edges, couplings, strict=True)), sign=-1)
data = ttmrf.sample(truth, n=20_000, seed=0).states

result = ttmrf.fit(ttmrf.Model.from_ising(0.0, dict.fromkeys(edges, 0.0), sign=-1), data)

# A pair's table may also hold part of the two fields. This contrast is its coupling alone.
tables = [result.model.factor_energies(site.size + edge) for edge in range(len(edges))]
fitted = np.reshape(tables, (-1, 4)) @ [-1, 1, 1, -1] / 4
print(f"converged: {result.converged}, after {result.evaluations} evaluations")
print(f"log likelihood per sample: {result.log_likelihood / len(data):.4f}")
print(f"root mean square error of the couplings: {np.sqrt(np.mean((fitted - couplings) ** 2)):.4f}")
print(f"one over the square root of the sample size: {len(data) ** -0.5:.4f}")
