"""The pauses between tries."""

import itertools

from benchyard.agent.rules.backoff import Backoff, jittered


def test_pauses_grow_by_the_factor_up_to_the_longest():
    assert list(itertools.islice(Backoff(0.25, 1.5).pauses(), 5)) == [0.25, 0.5, 1, 1.5, 1.5]
    assert list(itertools.islice(Backoff(1, 10, factor=3).pauses(), 4)) == [1, 3, 9, 10]


def test_no_pause_is_longer_than_the_longest_however_many_tries_have_failed():
    assert Backoff(1, 30).pause_s(10**6) == 30
    assert Backoff(1, 0.2).pause_s(1) == 0.2


def test_jitter_keeps_a_pause_within_half_of_itself():
    assert [jittered(2, chance) for chance in (0, 0.5, 1)] == [1, 2, 3]
