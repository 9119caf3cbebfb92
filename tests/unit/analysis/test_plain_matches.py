"""The quick way through long output gives what reading the matches one by one does."""

import random
import time

import pytest
from support.judged import judged

from benchyard.analysis.metrics import plain_matches, wildcard_patterns
from benchyard.analysis.reading import simple_patterns, text_blocks
from benchyard.model.plan import Metric

SIMPLE = [r"x=(\S+)", r"x=(\d+)", r"x=\s*([\d.]+)", r"([\d.]+) ms", r"(\d)", r"^x=(\S+)$", r"x=(\d+\.?\d*)", r"^(\d+) "]
SIMPLE += [r"x=(?P<value>[-\d.e]+) ms", r"(\d+)\s+ms", r"x=(\d{1,2})", r"(?:x|y)=(\d+(?:\.\d+)?)"]
USUAL = ["x=12", "x=3.5 ms", "x=1.234 ms", "7 ms", "x=\n8", "9\nms", "done", "x=40 ms", "x=0.25"]
ODD = ["x=1,5 ms", "x=-2e3 ms", "x=1 024 ms", "x=12k", "x=1m2.5s", "x=nan", "x=1.2.3", "x=0x1F", "1:02.5 ms", "x=5."]
ODD += ["x=" + "9" * 30, "x=1_000", "x=\u22124", "x=\u0663", "x=+", "0,52 s", "x=1.234.567", "x=2^8", "1m 5 ms"]


def test_both_ways_give_the_same_value_or_the_same_failure(monkeypatch, pytestconfig):
    monkeypatch.setattr(text_blocks, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(text_blocks, "OVERLAP", 48)
    chance = random.Random(1)
    statuses = set()
    for _ in range(100 * pytestconfig.getoption("fuzz")):
        lines = chance.choices(USUAL, k=25) + chance.choices(ODD, k=chance.randint(0, 2))
        chance.shuffle(lines)
        text = "\n".join(lines) + chance.choice(["", "\n"])
        take = chance.choice(["all", "last", "first", "max"])
        metric = Metric("m", chance.choice(SIMPLE), take=take, decimal=chance.choice([None, None, "point", "comma"]))
        monkeypatch.setattr(plain_matches, "SHORTEST_TEXT", 1 << 30)
        one_by_one = judged(text, metric)
        monkeypatch.setattr(plain_matches, "SHORTEST_TEXT", 1)
        assert judged(text, metric) == one_by_one, (metric, text)
        statuses.add(one_by_one.status)
    assert statuses == {"passed", "failed"}


@pytest.mark.parametrize("pattern", SIMPLE)
def test_everyday_patterns_take_the_quick_way(pattern):
    text = "x=3\n4 ms\nx=5 ms\n" * 10_000
    assert plain_matches.find(pattern, text, 0, len(text))


@pytest.mark.parametrize(
    "pattern", [r"(\w+\s?)+x", r"(.*).*x", r"(\d+)\d+x", r"\s*(\d+)", r"a([^,]+),", r"(a|b)c", r"(\d+?)", r"(?:a+)+(b)"]
)
def test_a_pattern_that_may_be_slow_keeps_its_time_limit(pattern):
    assert simple_patterns.recognised(pattern) is None


def test_long_lines_keep_the_time_limit():
    text = "x=" * 100_000 + " ms\n"
    assert plain_matches.find(r"x=(\S+) s", text + "x=1 s\n", 0, len(text)) is None


def random_pattern(chance):
    """Parts around a wildcard and a group. Many such patterns are beyond the quick way."""
    before = chance.choice(["x", "x=", "^", "^x", "=", " ", r"\d", "(?:x|y)", "(?:x=)?", r"\w+ ", ""])
    wildcard = chance.choice([".*?", ".*?", ".*", ".+?", ".+"])
    between = chance.choice(["", "", "", "=", " ", " ?", "=?", r"\D", "(?:=|y )"])
    group = chance.choice([r"(\S+)", r"(\d+)", r"([\d.]+)", r"(\d)", r"(\d*)", r"(?P<value>\d+(?:\.\d+)?)"])
    after = chance.choice(["", "", " ms", " ms", "$", " ", " m?", r"\s+ms"])
    if chance.random() < 0.2:
        return before + between + group + after + wildcard + chance.choice(["", "s", "$"])
    return before + wildcard + between + group + after


def test_a_wildcard_gives_the_same_value_or_the_same_failure_both_ways(monkeypatch, pytestconfig):
    monkeypatch.setattr(text_blocks, "_BLOCK_BYTES", 128)
    monkeypatch.setattr(text_blocks, "OVERLAP", 48)
    monkeypatch.setattr(plain_matches, "_STEP", 20)
    chance = random.Random(2)
    statuses = set()
    quick_count = 0
    rounds = 300 * pytestconfig.getoption("fuzz")
    for _ in range(rounds):
        usual = [*USUAL, "x y 2.5 ms", "x=a 17 ms x 3 ms", "y=6 ms ok", "x 5 4 ms", "xe3 ms", ""]
        lines = chance.choices(chance.sample(usual, 4), k=25) + chance.choices(ODD, k=chance.randint(0, 2))
        chance.shuffle(lines)
        text = "\n".join(lines) + chance.choice(["", "\n"])
        pattern = random_pattern(chance)
        take = chance.choice(["all", "all", "last", "first", "max"])
        metric = Metric("m", pattern, take=take, decimal=chance.choice([None, None, "point", "comma"]))
        monkeypatch.setattr(plain_matches, "SHORTEST_TEXT", 1 << 30)
        one_by_one = judged(text, metric)
        monkeypatch.setattr(plain_matches, "SHORTEST_TEXT", 1)
        assert judged(text, metric) == one_by_one, (metric, text)
        statuses.add(one_by_one.status)
        if plain_matches.find(pattern, text, 0, text.find("\n", 50) + 1):
            quick_count += 1
    assert statuses == {"passed", "failed"}
    assert quick_count > rounds / 20


@pytest.mark.parametrize("pattern", [r"x.*?(\S+) ms", r"^x.*took (\d+)", r"(?:x|y).+?(\d+(?:\.\d+)?) ms"])
def test_everyday_patterns_with_a_wildcard_take_the_quick_way(pattern):
    text = "x took 35 ms\ndone\n" * 10_000
    assert plain_matches.find(pattern, text, 0, len(text)) == ["35"] * 10_000


@pytest.mark.parametrize(
    "pattern", [r"x.*?y.*?(\d+)", r"\w+.*?(\d+)x", r"x.*?(\d+)\d+y", r".*x(\d+)", r"x.*?=\s*(\d+)"]
)
def test_a_wildcard_among_other_repetitions_keeps_its_time_limit(pattern):
    assert wildcard_patterns.recognised(pattern) is None


def test_a_wildcard_that_proves_slow_is_left_to_the_time_limit():
    text = ("x" * 200 + "\n") * 5000 + "x 1 ms\n"
    began_s = time.thread_time()
    assert plain_matches.find(r"x.*?(\S+) ms", text, 0, len(text)) is None
    assert time.thread_time() - began_s < 3
