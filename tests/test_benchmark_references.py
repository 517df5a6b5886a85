"""The benchmarks' models and exact answers, against enumeration and each other."""

import math

import numpy as np
import pytest

from benchmarks.families import FAMILIES
from benchmarks.models import spin_glass, spin_glass_arrays
from benchmarks.references import eliminated_log_z, free_fermion_log_z
from benchmarks.suites import calibration
from tests.reference import Enumeration, random_model


@pytest.mark.parametrize("seed", range(6))
def test_elimination_matches_enumeration(seed):
    model, evidence = random_model(seed, zeros=0.05), {2: 0}
    expected = Enumeration(model, evidence).log_z
    assert eliminated_log_z(model, evidence) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("coupling", [0.1, 1.0, 4.0, 30.0])
def test_free_fermions_match_elimination_however_cold(coupling):
    _, right, down = spin_glass_arrays(9, 7, coupling, 0.0, seed=3)
    expected = eliminated_log_z(spin_glass(9, 7, coupling, 0.0, seed=3, shuffle=True), {})
    assert free_fermion_log_z(right, down) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_seeded_and_has_possible_evidence(family):
    first, again = (calibration.drawn(family, 2, seed=0)[1] for _ in range(2))
    state = np.zeros(first.model.n_variables, int)
    assert first.model.energy(state) == again.model.energy(state)
    assert first.evidence == again.evidence
    assert math.isfinite(calibration.truth_of(first).log_z)


def test_calibration_fails_a_confident_wrong_answer():
    problem = calibration.drawn("torus", 2, seed=0)[1]
    truth = calibration.truth_of(problem)
    shifted = calibration.Truth(truth.log_z + 50, truth.marginals, False)
    setting = {"method": "auto", "max_rank": 8}
    right, wrong = (
        calibration.measured("", "torus", problem, answer, "log Z", setting)
        for answer in (truth, shifted)
    )
    assert not list(calibration.failures([right]))
    assert (wrong.false_claim, wrong.covered, wrong.bounds_hold) == (True, False, False)
    assert len(list(calibration.failures([wrong]))) == 2
