"""The choice of a search's points and finalists, on functions whose best points are known."""

import itertools
import math
import random
import subprocess
import sys

import pytest

from benchyard.analysis.optimiser import random_points
from benchyard.analysis.optimiser.chooser import Chooser
from benchyard.analysis.optimiser.finalists import choose_finalists, pareto_front
from benchyard.analysis.optimiser.importance import LEAST_PREDICTED, importance
from benchyard.analysis.optimiser.problem import ABSENT, Dimension, Observation, Space


def grid(*sizes, allows=lambda levels: True):
    return Space([Dimension(size, is_ordered=True) for size in sizes], allows)


def bowl(levels):
    return Observation(levels, (sum((level - 7) ** 2 for level in levels),))


def search(space, measure, budget, slots=1, seed=1):
    chooser = Chooser(space, seed)
    observations = []
    pending = []
    while len(observations) < budget:
        while len(pending) < slots and (levels := chooser.next_point(observations, pending)) is not None:
            pending.append(levels)
        if not pending:
            break
        observations.append(measure(pending.pop(0)))
    assert len({observation.levels for observation in observations}) == len(observations)
    assert all(space.allows(observation.levels) for observation in observations)
    return observations


def best(observations):
    return observations[choose_finalists(observations)[0]]


@pytest.mark.parametrize(("slots", "budget"), [(1, 45), (6, 60)])
def test_the_best_of_8000_points_is_found_in_a_few_dozen(slots, budget):
    assert best(search(grid(20, 20, 20), bowl, budget, slots)).levels == (7, 7, 7)


def test_a_new_chooser_goes_on_as_the_old_one_would_have():
    space = grid(50, 50, 10**9, allows=lambda levels: levels[0] <= levels[1])
    whole = search(space, bowl, 26)
    for count in (3, 10, 22, 25):
        assert Chooser(space, 1).next_point(whole[:count]) == whole[count].levels
    assert Chooser(space, 2).next_point([]) != whole[0].levels


def test_a_long_range_is_narrowed_down():
    def distance(levels):
        return Observation(levels, (abs(levels[0] / 10**15 - 0.3),))

    assert best(search(grid(10**15), distance, 30)).objectives[0] < 0.001


def test_failures_are_avoided():
    def fails_in_half(levels):
        return Observation(levels, None) if levels[0] >= 15 else bowl(levels)

    observations = search(grid(30, 30), fails_in_half, 30)
    assert sum(observation.objectives is None for observation in observations[10:]) <= 3


@pytest.mark.parametrize("objectives", [None, (5.0,), (0.0, 0.0), (1e308, -1e308)])
def test_results_that_teach_nothing_do_not_stop_a_search(objectives):
    assert len(search(grid(9, 9), lambda levels: Observation(levels, objectives), 14)) == 14


def test_the_best_point_at_a_constraints_limit_is_found():
    def load(levels):
        return Observation(levels, (-levels[0] * levels[1],), (levels[0] + 2 * levels[1] - 40,))

    assert best(search(grid(60, 60), load, 35)).levels == (20, 10)


def test_a_small_feasible_region_is_found_from_how_far_others_miss_it():
    def near_a_point(levels):
        return Observation(levels, (levels[0],), (math.dist(levels, (80, 20, 50)) - 8,))

    assert choose_finalists(search(grid(100, 100, 100), near_a_point, 35))


def test_several_objectives_give_points_all_along_their_front():
    def trade_off(levels):
        waste = (levels[1] - 7) ** 2 / 5
        return Observation(levels, (10 + levels[0] + waste, 40 - levels[0] + waste))

    observations = search(grid(30, 30), trade_off, 35)
    on_true_front = [observation.levels[0] for observation in observations if observation.levels[1] == 7]
    assert {level // 10 for level in on_true_front} == {0, 1, 2}
    assert len(on_true_front) >= 8


@pytest.mark.parametrize("sizes", [(), (1,), (5, 1, 3), (40, 40)])
def test_every_point_of_a_small_space_is_tried_once(sizes):
    def allows(levels):
        return len(levels) != 2 or levels[0] * levels[1] == 36

    found = search(grid(*sizes, allows=allows), bowl, 100, slots=3)
    assert {observation.levels for observation in found} == set(filter(allows, itertools.product(*map(range, sizes))))


def test_a_selective_condition_on_a_huge_space_is_met():
    space = grid(1000, 1000, 1000, 1000, allows=lambda levels: (levels[0] + 1) * (levels[1] + 1) == 64)
    assert len(search(space, bowl, 12)) == 12


def test_a_huge_space_with_no_allowed_point_is_given_up(monkeypatch):
    monkeypatch.setattr(random_points, "MAX_MISSES", 500)
    chooser = Chooser(grid(10**6, 10**6, allows=lambda levels: False), 0)
    assert chooser.next_point([]) is None
    assert not chooser.is_exhaustive


def test_listed_points_may_lack_parameters():
    listed = [(0, level, ABSENT) for level in range(100)] + [(1, ABSENT, level) for level in range(100)]
    space = Space([Dimension(2, False), Dimension(100, True), Dimension(100, True)], listed.__contains__, listed=listed)

    def slower_first_case(levels):
        case, *others = levels
        return Observation(levels, ((1 + abs(max(others) - 7)) * (3, 1)[case],))

    assert best(search(space, slower_first_case, 30)).levels == (1, ABSENT, 7)


def test_a_long_search_with_many_pending_points_still_learns():
    dice = random.Random(0)
    points = list({(dice.randrange(9, 99), dice.randrange(9, 99), dice.randrange(9, 99)) for _ in range(1000)})
    chosen = Chooser(grid(99, 99, 99), 0).next_point(list(map(bowl, points[:600])), points[600:])
    assert max(chosen) < 30


def test_finalists_are_the_best_feasible_points():
    values = [(3, 0), (1, 1), (2, -1), (5, 0), (4, 0), (7, 0), (6, 0)]
    observations = [Observation((index,), (value,), (excess,)) for index, (value, excess) in enumerate(values)]
    assert choose_finalists([*observations, Observation((9,), None)]) == [2, 0, 4, 3, 6]
    assert choose_finalists(observations[1:2]) == []


def test_the_finalists_of_a_front_have_its_ends_and_are_spread_along_it():
    observations = [Observation((size,), (size, -size)) for size in range(-50, 51)] + [Observation((99,), (0, 1))]
    assert pareto_front(observations) == list(range(101))
    assert choose_finalists(observations, most=5) == [0, 25, 50, 75, 100]


def test_importance_matches_the_known_indices_of_ishigamis_function():
    dice = random.Random(0)
    points = [tuple(dice.randrange(41) for _ in range(4)) for _ in range(200)]

    def ishigami(levels):
        x, y, z, _ = ((level - 20) / 20 * math.pi for level in levels)
        return math.sin(x) + 7 * math.sin(y) ** 2 + 0.1 * z**4 * math.sin(x)

    found = importance([Dimension(41, True)] * 4, points, list(map(ishigami, points)))
    assert found.shares == pytest.approx([0.558, 0.442, 0.244, 0], abs=0.08)
    assert found.predicted > 0.8


def test_no_parameter_is_held_to_matter_for_noise():
    dice = random.Random(0)
    points = [tuple(dice.randrange(9) for _ in range(5)) for _ in range(40)]
    assert importance([Dimension(9, True)] * 5, points, [dice.random() for _ in points]).predicted < LEAST_PREDICTED


@pytest.mark.slow
def test_choosing_keeps_to_one_thread_and_leaves_the_users_setting():
    script = """if True:
        import numpy, scipy.linalg
        from benchyard.analysis.optimiser import blas_threads
        before = [setting.get() for setting in blas_threads._thread_settings()]
        with blas_threads.one_blas_thread():
            assert [setting.get() for setting in blas_threads._thread_settings()] == [1, 1]
        assert [setting.get() for setting in blas_threads._thread_settings()] == before
    """
    subprocess.run([sys.executable, "-c", script], env={"OPENBLAS_NUM_THREADS": "2"}, check=True)
