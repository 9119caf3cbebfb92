"""The search of `bisect`, on made-up measurements."""

import random

import pytest

from benchyard.analysis.data.metric_info import MetricInfo
from benchyard.bisection.evidence import Effort
from benchyard.bisection.search import BisectEnding, CommitSearch, CommitSeries, Measured

TIME = CommitSeries("bench", "local", (), "wall_s", MetricInfo("s", "lower"))
RATE = CommitSeries("bench", "local", (), "rate", MetricInfo(None, "higher"))


class MadeUp:
    """Each series has a level for each commit. A commit whose level is None does not build."""

    def __init__(self, levels, noise, seed):
        self.levels = levels
        self.noise = noise
        self.dice = random.Random(seed)
        self.steps = {}

    def measure(self, step, rounds):
        values = self.steps.setdefault(step, {})
        failures = {}
        wanted = [step.series] if step.series else self.levels
        for series in wanted:
            for commit in step.commits:
                level = self.levels[series][commit]
                if level is None:
                    failures[commit] = "build failed"
                    continue
                own = values.setdefault(series, {}).setdefault(commit, {})
                for number in range(len(own), rounds):
                    own[number] = level * self.dice.gauss(1, self.noise)
        return Measured(values, failures)

    def ends_differ(self, *_):
        pass

    def judged(self, *_):
        pass

    def passed_over(self, *_):
        pass


def search(levels, noise=0.0, seed=0, **effort):
    by_series = levels if isinstance(levels, dict) else {TIME: levels}
    driver = MadeUp(by_series, noise, seed)
    last = len(next(iter(by_series.values()))) - 1
    return CommitSearch(driver, last, Effort(**effort)).run(), driver


@pytest.mark.parametrize(("before", "after"), [(1, 1.1), (1, 0.9), (0, 3), (-2, -1)])
def test_a_change_is_found_wherever_it_is(before, after):
    for at in range(1, 13):
        found, _ = search([before] * at + [after] * (13 - at), noise=0.03, seed=at)
        assert (found.outcome, list(found.candidates)) == (BisectEnding.FOUND, [at])


def test_a_noisier_step_gets_more_rounds():
    levels = [1] * 3 + [1.1] * 3
    quiet, _ = search(levels, noise=0.001)
    noisy, _ = search(levels, noise=0.1)
    assert quiet.candidates == noisy.candidates and quiet.change.rounds == 5 and noisy.change.rounds >= 20


def test_commits_that_do_not_build_are_passed_over_or_all_named():
    found, _ = search([1, 1, 1, None, None, 1, 1, 2, 2])
    assert (found.outcome, list(found.candidates), 4 in found.skipped) == (BisectEnding.FOUND, [7], True)
    found, _ = search([1, 1, 1, None, None, 2, 2, 2, 2])
    assert (found.outcome, list(found.candidates)) == (BisectEnding.HIDDEN, [3, 4, 5])
    found, _ = search([None, 1, 2])
    assert (found.outcome, found.skipped) == (BisectEnding.NO_RESULT, {0: "build failed"})


def test_equal_ends_are_told_from_ends_that_are_too_noisy():
    found, driver = search([1, 2, 1], noise=0.005)
    assert (found.outcome, len(driver.steps)) == (BisectEnding.ENDS_EQUAL, 1) and found.ends.rounds <= 10
    found, _ = search([1, 1, 1], noise=0.2, most_rounds=12)
    assert (found.outcome, found.ends.rounds) == (BisectEnding.ENDS_UNSURE, 12)


def test_no_commit_is_named_for_a_change_that_new_runs_do_not_show():
    found, _ = search([1 + commit / 1000 for commit in range(200)], noise=0.03, most_rounds=20)
    assert found.outcome is BisectEnding.UNCONFIRMED


def test_a_loss_is_followed_before_a_larger_gain():
    found, _ = search({RATE: [1, 3, 3, 3], TIME: [1, 1, 1, 1.1]}, noise=0.04)
    assert (found.series, list(found.candidates)) == (TIME, [3])
