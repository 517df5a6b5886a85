"""Rank 200 diseases from 12 positive and 25 negative findings, each with 30 possible causes.

As tables, each finding would take two billion entries.
"""

import numpy as np

import ttmrf
from ttmrf import factors

rng = np.random.default_rng(0)
diseases = [f"disease {i}" for i in range(200)]
findings = [f"finding {i}" for i in range(300)]
model = ttmrf.Model({name: ["absent", "present"] for name in diseases + findings})
for disease, prior in zip(diseases, rng.uniform(0.001, 0.02, len(diseases)), strict=True):
    model.add_cpt(disease, (), [1 - prior, prior])
for finding in findings:
    causes = rng.choice(diseases, 30, replace=False).tolist()
    model.add_factor((*causes, finding), factors.NoisyOr(rng.uniform(0.2, 0.95, 30), leak=0.005))

# Invent a patient, and report some of what an examination would show.
truth = dict.fromkeys(diseases[:2], "present")
patient = model.decode(ttmrf.sample(model, truth, n=1, seed=0).states[0])
positive = [name for name in findings if patient[name] == "present"][:12]
negative = [name for name in findings if patient[name] == "absent"][:25]
evidence = {name: patient[name] for name in positive + negative}

posterior = ttmrf.marginals(model, evidence, variables=diseases)
print(f"log P(findings) = {posterior.log_z:.6f}")
for disease in sorted(diseases, key=lambda name: -posterior[name][1])[:5]:
    print(f"{disease:>12}: {posterior[disease][1]:.4f}  (in fact {patient[disease]})")
