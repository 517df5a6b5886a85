"""Each stage of MAP by itself, since on small models the chain stops before most of them."""

import numpy as np
import pytest

from tests.map_models import mixed_model
from tests.reference import Enumeration
from ttmrf import Model, factors
from ttmrf._core.branching import Branching
from ttmrf._core.budget import Budget
from ttmrf._core.cycles import CycleFinder
from ttmrf._core.labelling import anneal, dive, round_messages
from ttmrf.inference.map.climbing import Climb
from ttmrf.inference.map.problem import Problem, split_pairs
from ttmrf.inference.map.ranking import Ranking
from ttmrf.inference.map.tightening import Tightening
from ttmrf.model.lowering.lowered import Lowered


def problem_of(model):
    rest, pairs = split_pairs(model.arrays)
    lowered = Lowered(rest, model.names.observed(None), minimising=True)
    return Problem(lowered.source, lowered.scale, lowered.alive, pairs)


def min_marginals(energies):
    axes = range(energies.ndim)
    return np.concatenate([energies.min(tuple(set(axes) - {axis})) for axis in axes])


def assert_complete(ranking, energies):
    expected = np.sort(energies[energies < np.inf])[: ranking.k]
    assert ranking.closed and len(ranking) == len(expected)
    if len(expected):
        states, listed = ranking.best()
        assert energies[tuple(states.T)] == pytest.approx(expected, abs=1e-6)
        assert listed == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("room", [0.0, 1.0, np.inf])
def test_bounds_rise_and_no_slack_overstates(room):
    for seed in range(100):
        model = mixed_model(seed)
        energies = Enumeration(model).energies
        cutoff, by_state = energies.min() + room + 1e-12, min_marginals(energies)
        ascent = problem_of(model).ascent(Budget())
        for _ in range(8):
            before = ascent.bound
            ascent.sweep(1, cutoff, True)
            assert before - 1e-9 <= ascent.bound <= energies.min()
            if ascent.bound < np.inf:
                kept = by_state <= cutoff
                assert (ascent.slack_bound + ascent.slacks()[kept] <= by_state[kept] + 1e-11).all()


def test_labellings_come_with_their_true_energy():
    for seed in range(100):
        model = mixed_model(seed)
        ascent = problem_of(model).ascent(Budget())
        ascent.sweep(3 + seed % 2, np.inf)
        bound, rounded = ascent.bound, round_messages(ascent)
        dived = dive(ascent, np.inf, 1.0, 0.7, 10)
        assert ascent.bound == bound and (round_messages(ascent)[0] == rounded[0]).all()
        for labels, energy in (rounded, dived, anneal(ascent, Budget(), 20, seed)):
            assert energy == np.inf or energy == pytest.approx(model.energy(labels))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("n_states", [(8, 8, 8), (16, 16, 16), (70, 70, 70), (3, 90, 55)])
@pytest.mark.parametrize(
    ("cap", "power"), [(1, 1), (3, 1), (20.5, 1), (np.inf, 1), (9, 2), (1800, 2), (5, 0.5)]
)
@pytest.mark.parametrize("as_table", [False, True])
def test_distance_messages_are_exact_on_a_chain(sign, n_states, cap, power, as_table):
    rng = np.random.default_rng(0)
    model, kind = Model(n_states), factors.TruncatedDistance(sign * 0.25**power, cap, power)
    for variable, size in enumerate(n_states):
        unary = np.where(rng.random(size) < 0.2, np.inf, 30 * rng.random(size))
        model.add_factor([variable], energies=unary)
    for a, b in ((0, 1), (2, 1)):
        if as_table:
            model.add_factor((a, b), energies=kind.table((n_states[a], n_states[b])) + 2)
        else:
            model.add_factor((a, b), kind)
    ascent = problem_of(model).ascent(Budget())
    ascent.sweep(3, np.inf, True)
    expected = min_marginals(Enumeration(model).energies)
    assert ascent.bound + ascent.slacks() == pytest.approx(expected)


@pytest.mark.parametrize("pairwise", [factors.Potts(np.inf), factors.Potts(1.0, 2.0), None])
def test_edge_weights_of_any_sign(pairwise):
    rng = np.random.default_rng(0)
    table = np.where(np.eye(3)[::-1], np.inf, rng.normal(size=(3, 3)))
    weights = rng.integers(-2, 3, (3, 2)), rng.integers(-2, 3, (2, 3))
    model = Model.from_grid(rng.normal(size=(3, 3, 3)), pairwise or table, weights)
    assert_complete(branched(model, 4), Enumeration(model).energies)


def branched(model, k):
    ranking, budget = Ranking(k, 1e-6), Budget()
    climb = Climb(problem_of(model), ranking, budget)
    ranking.whole = climb.ascent.whole
    branching = Branching(climb.ascent, 2**26, k > 1)
    while found := branching.run(budget, ranking.cutoff, ranking.enough):
        climb.offer(*found, "branching")
        ranking.raise_bound(branching.bound, "branching")
    ranking.raise_bound(branching.bound, "branching")
    assert branching.finished and branching.explored == pytest.approx(1)
    return ranking


@pytest.mark.parametrize("k", [1, 12])
def test_branching_alone_finds_the_k_best(k):
    for seed in range(150):
        model = mixed_model(seed)
        assert_complete(branched(model, k), Enumeration(model).energies)


@pytest.mark.parametrize("k", [1, 3])
def test_linear_programming_alone_finds_the_k_best(k):
    for seed in [*range(0, 100, 5), *range(1, 60, 5), 2, 7, 12]:
        model = mixed_model(seed)
        problem, ranking = problem_of(model), Ranking(k, 1e-6)
        plain = problem.restricted(problem.alive)
        if plain is not None and plain.graph.n_factors:
            Tightening(plain, ranking, Budget()).run()
            energies = Enumeration(model).energies
            assert_complete(ranking, energies)
            assert ranking.bound <= np.sort(energies.ravel())[k - 1] + 1e-12


def test_only_violated_cycles_are_found():
    finder = CycleFinder(np.array([[0, 1], [1, 2], [2, 3], [3, 4], [4, 0], [0, 5]]), 5)
    assert finder.violated(np.array([1, 1, 0.9, 0, 0, 0]), 99, Budget()) == [(1, 3, 5, 6, 8)]
    assert finder.violated(np.array([1, 1, 0.5, 0.5, 0, 0]), 99, Budget()) == []
    assert finder.sides(np.array([1, 0, 0.6, 0, 1, 1.0])).tolist() == [1, 0, 0, 0, 0, 0]
