"""No pattern and no output holds up a campaign, or its interruption."""

import asyncio
import json
import random
import re
import resource
import signal
import time

import pytest
from support.bench import finish, wait_for
from support.judged import judged

import benchyard
from benchyard.analysis.judge import judge_readable
from benchyard.analysis.metrics import regex_matches
from benchyard.analysis.reading import json_documents, patterns
from benchyard.model.plan import Metric
from benchyard.model.records import Ended
from benchyard.runtime import judging

# This takes time that doubles with every few letters.
SLOW = r"^(a|aa)+(\d)$"
LETTERS = "a" * 80 + "!\n"


@pytest.fixture
def short_limit(monkeypatch):
    monkeypatch.setattr(patterns, "LIMIT_S", 0.05)


@pytest.mark.parametrize(
    ("metric", "rules", "start"),
    [
        ({"regex": SLOW}, {}, "no value for the metric m: the pattern"),
        ({"regex": SLOW, "optional": True}, {}, "no value for the metric m: the pattern"),
        ({"regex": r"\d", "within": SLOW}, {}, "no value for the metric m: the pattern"),
        ({"regex": SLOW, "within": ".+"}, {}, "no value for the metric m: the pattern"),
        ({"expr": "1"}, {"pass_patterns": (SLOW,)}, "the pattern"),
        ({"expr": "1"}, {"fail_patterns": (SLOW,)}, "the pattern"),
    ],
)
def test_a_slow_pattern_fails_the_run_by_its_name(short_limit, metric, rules, start):
    result = judged(LETTERS + "a1\n", Metric("m", **metric), **rules)
    assert result.status == "failed"
    assert result.message.startswith(f"{start} '{SLOW}' took longer than the limit of 0.05 s")


def test_many_pieces_share_one_limit(short_limit):
    assert "took longer" in judged(("a" * 22 + "!\n") * 2000, Metric("m", SLOW, within=".+")).message


def test_a_repeated_repetition_on_a_sentence_gives_its_value():
    text = "The quick brown fox jumps over the lazy dog and keeps running all day long.\ntotal: 3\n"
    assert judged(text, Metric("m", r"^(?:\w+\s?)+: (\d+)")).metrics == {"m": 3}


@pytest.mark.parametrize("pattern", [r"([\d.]+) s", r"(\S+) s", r".*?(\d[\d.]*) s"])
def test_a_very_long_word_does_not_bring_a_plain_pattern_to_the_limit(pattern):
    assert judged("." * 500_000 + "\n1.5 s\n", Metric("m", pattern)).metrics == {"m": 1.5}


def test_a_line_pattern_that_could_span_lines_does_not_reach_the_limit():
    assert judged("step one of many\n" * 30_000 + "END\n", fail_patterns=("step[^X]*END",)).status == "passed"


def test_patterns_match_as_in_python_s_own_re():
    chance = random.Random(1)
    starts = [r"(\S+)", r"(\d+)", r".*", r"(.*?)", r"(?P<x>[\d.]+)", r"\w*", r"(\d+)?", r"(a+)", r"[^ ]+?", r"(\d*)"]
    rests = ["", " ", "s", r"\d", "|a", "$", r"\.", "{e}", "{s}", r"\b", "(?<!1)", "a{2}", "[{]", r"(1)\1"]
    for _ in range(500):
        pattern = chance.choice(starts) + chance.choice(rests) + chance.choice(rests)
        text = "".join(chance.choices(["1", "2", ".", " ", "a", "s", "\n", "{e}"], k=20))
        position = chance.randrange(5)
        expected = [match.regs for match in re.compile(pattern, re.MULTILINE).finditer(text, position)]
        assert [match.regs for match in patterns.Matcher(pattern).matches(text, position)] == expected, (pattern, text)


@pytest.mark.parametrize("pattern", ["a{4000000000}", "(?:a{60000}){60000}", "(?:" * 30 + "a" + ")+" * 30])
def test_a_pattern_that_would_fill_the_memory_is_refused_before_anything_runs(bench, pattern):
    with pytest.raises(benchyard.InputError, match=r"c.yaml:2:.* is too large"):
        bench.run(f"run: x\nfail_patterns: ['{pattern}']")


@pytest.mark.parametrize("within", [r"^Table(\n.+)*", r"(?s)^Table.*?^$"])
def test_a_piece_for_within_is_whole_wherever_blocks_end(within):
    rows = "".join(f"{'.' * 500} x=1\n" for _ in range(3000))
    text = "x=9\n" * 250_000 + f"Table\n{rows}\nx=9\n"
    assert judged(text, Metric("m", r"x=(\d)", within=within, take="sum")).metrics == {"m": 3000}


def test_a_piece_or_a_document_past_its_limit_fails_the_run(monkeypatch):
    monkeypatch.setattr(regex_matches, "MAX_PIECE_LENGTH", 1 << 20)
    monkeypatch.setattr(json_documents, "MAX_DOCUMENT_LENGTH", 1 << 20)
    text = json.dumps({"x": 1, "pad": ["." * 1000] * 4000}, indent=0)
    assert "more than 1 MiB" in judged(text, Metric("m", r"\d", within="(?s).*", optional=True)).message
    assert "limit of 1 MiB" in judged(text, Metric("m", json="x", optional=True)).message


def test_documents_are_the_same_wherever_blocks_end():
    lines = [
        "noise",
        "{",
        ' "a": [',
        "  {",
        '   "b": 1',
        "  }",
        " ]",
        "}",
        "[INFO] x",
        "[",
        "2]",
        '{"cut": [',
        '{"c": 3}',
    ]
    lines = [line + "\n" for line in lines]
    assert list(json_documents.documents(lines)) == list(json_documents.documents(["".join(lines)]))
    assert list(json_documents.documents(lines)) == [{"a": [{"b": 1}]}, [2]]


@pytest.mark.parametrize(
    "line", ["[", '{"a":', "[1,", '[{"a":', '["' + "[" * 20 + '",', "[[],[],[],", "[\n" * 9 + "1" * 5000 + ","]
)
def test_deep_nesting_is_decoded_a_bounded_number_of_times(monkeypatch, line):
    decode, starts = json_documents._decode, []
    monkeypatch.setattr(json_documents, "_decode", lambda *args, **named: starts.append(1) or decode(*args, **named))
    text = f"{line}\n" * min(30_000, 1_000_000 // len(line)) + 'end\n{"x": 5}\n'
    assert judged(text, Metric("m", json="x")).metrics == {"m": 5}
    assert len(starts) < 100


def test_slow_judging_leaves_the_loop_free_and_is_given_up_once_the_campaign_stops(monkeypatch):
    monkeypatch.setattr(judging, "_GRACE_S", 0.01)
    monkeypatch.setattr(patterns, "LIMIT_S", 1.0)
    calls = []

    def judge():
        calls.append(1)
        return judged(LETTERS, fail_patterns=(SLOW,))

    async def interrupt():
        stopping = asyncio.Event()
        one = judging.Judging(stopping.is_set)
        verdicts = asyncio.gather(*(one.verdict(judge, Ended("id", 1, "passed"), "v", False) for _ in range(50)))
        stopping.set()
        return await verdicts

    assert {(each.status, each.message) for each in asyncio.run(interrupt())} == {("failed", judging.NOT_JUDGED)}
    assert len(calls) == 2  # once on the loop, and once in a thread


def test_cancel_stops_the_reading_of_stored_output(bench, monkeypatch):
    bench.run("repeat: 3\nrun: echo 7\nmetrics: {m: '\\d'}")
    judge, calls = judge_readable, []

    def judge_and_cancel(*arguments):
        calls.append(1)
        (bench.results / "cancel").touch()
        return judge(*arguments)

    monkeypatch.setattr("benchyard.analysis.judge.judge_readable", judge_and_cancel)
    with pytest.raises(KeyboardInterrupt):
        bench.run("repeat: 3\nrun: echo 7\nmetrics: {other: '\\d'}")
    assert len(calls) == 1 and [row["metrics"]["m"] for row in bench.rows()] == [7, 7, 7]


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, "cancel"])
def test_an_interruption_is_prompt_among_slow_patterns_and_loses_no_output(bench, how):
    campaign = f"repeat: 20\nrun: echo ran >> log; echo {LETTERS.strip()} 7\nmetrics: {{m: '%s'}}"
    bench.write(campaign % SLOW)
    controller = bench.start("run", "--jobs", 20)
    wait_for(lambda: len(bench.lines()) == 20)
    began = time.monotonic()
    earlier_cpu_s = children_cpu_s()
    if how == "cancel":
        bench.cli("cancel")
    else:
        controller.send_signal(how)
    finish(controller, 130)
    # To read them all would take 20 times the limit, which is on CPU time. A busy machine stretches only the wait.
    assert children_cpu_s() - earlier_cpu_s < 3 * patterns.LIMIT_S
    assert time.monotonic() - began < 10 * patterns.LIMIT_S
    rows = bench.rows()
    assert "passed" not in {row["status"] for row in rows}
    unread = {row["id"] for row in rows if row["message"] == judging.NOT_JUDGED}
    rows = [row for row in bench.run(campaign % r"\d") if row["id"] in unread]
    assert rows and all((row["metrics"]["m"], row["attempts"]) == (7, 1) for row in rows)


@pytest.mark.slow
def test_a_monitor_with_a_slow_pattern_is_stopped_and_the_others_go_on(bench, caplog):
    (row,) = bench.run(f"""
        run: until [ -s ticks ] && [ -s pid ] && [ ! -e /proc/$(cat pid) ]; do sleep 0.05; done; sleep 0.3
        monitors:
          - slow: {{run: 'echo $$ > pid; echo {LETTERS.strip()}; exec sleep 60', regex: '{SLOW}'}}
          - other: {{run: 'echo 5 | tee ticks', every: 50ms}}
    """)
    assert (row["status"], row["metrics"]["other_max"]) == ("passed", 5)
    assert f"the pattern '{SLOW}' took longer" in caplog.text
