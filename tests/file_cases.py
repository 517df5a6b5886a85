"""Small files typed by hand, and helpers to compare models."""

import numpy as np

import ttmrf

UAI = """MARKOV
3
2 3 2
3
1 0
2 1 0
0

2
0.25 0.75

6
1 2
3 0
5e-1 6

1
2.5
"""

FG = """2

2
7 3
2 3
3
0 1.5
1 2
4 0.25

1
10
2
2
0 1
1 3
"""

BIF = """network tiny {
}
variable météo {
  type discrete [ 2 ] { None, >=7.5 };
}
variable b {
  type discrete [ 3 ] { 1, 0, Asy/Patch };
}
variable c {
  type discrete [ 2 ] { yes, no };
}
probability ( météo ) {
  table 0.25, 0.75;
}
probability ( b ) {
  table 0.5, 0.3, 0.2;
}
probability ( c | météo, b ) {
  (>=7.5, 1) 0.4, 0.6;
  (None, 0) 0.2, 0.8;
  (None, 1) 0.1, 0.9;
  (None, Asy/Patch) 0.3, 0.7;
  (>=7.5, Asy/Patch) 1, 0;
  (>=7.5, 0) 0.5, 0.5;
}
"""

TEXTS = {"uai": UAI, "fg": FG, "bif": BIF}


def read_text(folder, extension, text):
    path = folder / f"model.{extension}"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return ttmrf.read(path)


def round_trip(model, folder, extension):
    path = folder / f"copy.{extension}"
    ttmrf.write(model, path)
    return ttmrf.read(path)


def assert_same_energies(found, expected, tolerance=1e-12):
    """Compare two models on random labellings."""
    assert found.n_states == expected.n_states
    states = np.random.default_rng(0).integers(0, expected.n_states, (60, expected.n_variables))
    np.testing.assert_allclose(
        found.energies(states), expected.energies(states), rtol=tolerance, atol=tolerance
    )


def weights(model, factor):
    return np.exp(-model.factor_energies(factor))
