"""The heat capacity of a 16x16 spin glass, averaged over disorder, from derivatives of log Z.

With b = 1 / T, the capacity is b^2 times the second derivative of log Z by b.
"""

import numpy as np
from matplotlib.figure import Figure

import ttmrf

SIDE, N_GLASSES = 16, 4
STEP = 0.02  # in b, relative; the difference magnifies the error of log Z by 4 / STEP^2

site = np.arange(SIDE**2).reshape(SIDE, SIDE)
edges = [(i, i + 1) for i in site[:, :-1].flat] + [(i, i + SIDE) for i in site[:-1].flat]
glasses = np.random.default_rng(0).normal(size=(N_GLASSES, len(edges)))
temperatures = np.linspace(0.6, 3.0, 13)

models = [
    ttmrf.Model.from_ising(0, dict(zip(edges, J, strict=True)), sign=-1, temperature=T / shift)
    for T in temperatures
    for J in glasses
    for shift in (1 - STEP, 1, 1 + STEP)
]
results = ttmrf.batch(ttmrf.log_partition, models)
log_z = np.reshape([result.log_z for result in results], (len(temperatures), N_GLASSES, 3))
capacity = log_z @ [1, -2, 1] / STEP**2 / site.size

print(f"largest error of any log Z: {max(result.error for result in results):.1e}")
print("   T   capacity per spin")
for T, row in zip(temperatures, capacity, strict=True):
    print(f"{T:4.1f}   {row.mean():.4f} ± {row.std(ddof=1) / np.sqrt(N_GLASSES):.4f}")

figure = Figure(figsize=(5, 3.5), layout="constrained")
axes = figure.subplots()
axes.plot(temperatures, capacity, color="0.8")[0].set_label("one glass")
axes.plot(temperatures, capacity.mean(axis=1), "o-", label=f"mean of {N_GLASSES}")
axes.set(xlabel="temperature", ylabel="heat capacity per spin", ylim=(0, None))
axes.legend()
figure.savefig("heat_capacity.png", dpi=130)
print("wrote heat_capacity.png")
