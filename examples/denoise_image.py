"""Denoise a binary image with a Potts prior: the best labelling, and each pixel's probability."""

import numpy as np
from matplotlib.figure import Figure

import ttmrf
from ttmrf import factors

NOISE, SMOOTHNESS = 0.6, 1.0

y, x = np.mgrid[:48, :72]
radius = np.hypot(y - 24, x - 22)
truth = (radius > 8) & (radius < 17) | (abs(x - 55) + abs(y - 24) < 14)
noisy = truth + np.random.default_rng(0).normal(0, NOISE, truth.shape)

unary = (noisy[..., None] - [0, 1]) ** 2 / (2 * NOISE**2)
model = ttmrf.Model.from_grid(unary, factors.Potts(SMOOTHNESS))
best = ttmrf.solve_map(model)
marginals = ttmrf.marginals(model, tol=1e-4)
print(best)
print(f"every probability is within about {marginals.error:.1e}")

pictures = {
    "noisy": noisy,
    "best labelling": best.state.reshape(truth.shape),
    "probability of white": marginals.to_array()[:, 1].reshape(truth.shape),
}
figure = Figure(figsize=(9, 2.4), layout="constrained")
for axes, (title, picture) in zip(figure.subplots(1, 3), pictures.items(), strict=True):
    print(f"{title}: {np.mean((picture > 0.5) != truth):.1%} of pixels wrong")
    axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig("denoise_image.png", dpi=130)
print("wrote denoise_image.png")
