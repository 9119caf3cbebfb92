"""A Sweeper gives each point to one worker, and forgets nothing."""

import errno
import fcntl
import json
import multiprocessing
import os
import pickle
import random
import shutil
import signal
import threading
from collections import Counter
from pathlib import Path

import pytest
from support.bench import wait_for

from benchyard import InputError, ResultsError
from benchyard.sweeper.sweeper import Sweeper

FIVE = {"n": [1, 2, 3, 4, 5]}
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def start(bench):
    """Runs a function in a process of its own."""
    started = []

    def start(function):
        started.append(process := multiprocessing.get_context("fork").Process(target=function))
        process.start()
        return process

    yield start
    for process in started:
        process.kill()
        process.join()


@pytest.fixture(params=["record locks", "flock"])
def each_lock(request, monkeypatch):
    if request.param == "flock":
        monkeypatch.delattr(fcntl, "F_OFD_SETLK", raising=False)


def numbers(sweeper, state):
    return [point["n"] for point in sweeper.points(state)]


def counts(sweeper):
    return {state: count for state, count in sweeper.progress().items() if count}


def note(text, name="log"):
    with open(name, "a") as file:
        file.write(f"{text}\n")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def test_the_states_are_execos_but_skips_last_and_claims_are_never_stranded(bench, shared_data):
    recorded = iter(json.loads((shared_data / "execo/execo_sweeps.json").read_text())["sweeper_states"])

    def agree(**ours):
        theirs = next(recorded) | ours
        for name, state in {"todo": "pending", "inprogress": "running", "done": "done", "skipped": "skipped"}.items():
            assert numbers(sweeper, state) == theirs[name], theirs["step"]

    first = Sweeper("s", FIVE)
    sweeper = first
    agree()
    for settle in (sweeper.done, sweeper.skip, sweeper.release, lambda point: None):
        settle(sweeper.next())
        agree()
    sweeper = Sweeper("s", FIVE)
    agree(todo=[3, 5], skipped=[2])
    sweeper.skip(sweeper.next("n == 5"))
    assert sweeper.reset() == 2
    agree()
    sweeper.reset("running")
    agree(todo=[2, 3, 4, 5])
    agree()
    first.close()
    sweeper = Sweeper("s", {"n": [1, 2, 6]})
    agree()


def test_points_come_in_the_order_of_a_campaign_with_pythons_types(bench):
    params = {"rate": [1e-5, 0.5], "app": {"cases": {"no": None, "ft": {"shape": [[2, 3]]}}}, "on": True}
    points = list(Sweeper("s", params))
    assert json.dumps(points[:2]) == (
        '[{"rate": 1e-05, "app": "no", "on": true}, {"rate": 1e-05, "app": "ft", "shape": [2, 3], "on": true}]'
    )
    assert len(points) == 4 and [type(value) for value in points[0].values()] == [float, str, bool]
    assert list(Sweeper("empty", {})) == [{}]


def test_a_point_is_known_by_its_values_however_the_sweep_is_written(bench):
    with Sweeper("s", {"a": [1, 2], "shape": [[2, 3]]}) as sweeper:
        sweeper.done(json.loads(json.dumps(sweeper.next())))
    listed = ({"shape": (2, 3), "b": None, "a": a} for a in (3, 2, 1))
    assert [point["a"] for point in Sweeper("s", points=listed)] == [3, 2]


@pytest.mark.parametrize("listed", [False, True])
def test_values_that_python_calls_equal_are_apart_and_a_true_repeat_is_named(bench, caplog, listed):
    given = [1, 1.0, True, "1"]
    sweeper = Sweeper("s", points=[{"a": a} for a in given]) if listed else Sweeper("s", {"a": given})
    sweeper.done({"a": 1.0})
    assert repr(sweeper.points("pending")) == "[{'a': 1}, {'a': True}]"
    assert {level: row["done"] for level, row in sweeper.progress("a").items()} == {"1": 0, "1.0": 1, "true": 0}
    assert caplog.text.count("a=1 is given more than once, and counts once.\n") == 1


def test_a_list_of_dicts_is_their_union(bench):
    assert list(Sweeper("s", [{"n": 2, "cc": "gcc"}, {"n": 1}])) == [{"n": 2, "cc": "gcc"}, {"n": 1}]
    assert list(Sweeper("t", [{"n": 3}, {"n": [1, 2]}])) == [{"n": 3}, {"n": 1}, {"n": 2}]


def test_a_filter_leaves_the_other_points_for_others(bench):
    sweeper = Sweeper("s", [{"n": [1, 2, 3, 4]}, {"n": 5, "big": True}])
    assert [sweeper.next("n % 2 == 0") for _ in range(3)] == [{"n": 2}, {"n": 4}, None]
    sweeper.release({"n": 2})
    assert sweeper.next("n % 2 == 0") == {"n": 2}
    assert sweeper.next("big") == {"n": 5, "big": True}
    wanted = []

    def test(point):
        return point["n"] in wanted and sweeper.progress()["running"] == 3

    assert sweeper.next(test) is None
    wanted.append(3)
    assert [sweeper.next(test), *sweeper] == [{"n": 3}, {"n": 1}]


def test_a_filter_that_raises_claims_nothing_and_blocks_nobody(bench):
    sweeper = Sweeper("s", FIVE)
    with pytest.raises(FileNotFoundError):
        sweeper.next(lambda point: open("absent"))  # noqa: SIM115
    assert counts(Sweeper("s", FIVE)) == {"pending": 5}


def test_retries_run_out_across_restarts_and_reset_gives_them_back(bench):
    answers = []
    for _ in range(3):
        with Sweeper("s", {"n": [1]}, retries=2) as sweeper:
            sweeper.release(sweeper.next())
            answers.append(sweeper.retry(point := sweeper.next()))
            sweeper.retry(point)
    assert answers == [True, True, False] and sweeper.next() is None and numbers(sweeper, "failed") == [1]
    assert sweeper.reset() == 1
    assert [sweeper.retry(point) for point in sweeper] == [True, True, False]


def test_a_point_to_retry_waits_behind_the_others(bench):
    sweeper = Sweeper("s", FIVE)
    sweeper.retry(sweeper.next())
    assert [point["n"] for point in sweeper] == [2, 3, 4, 5, 1]


def test_only_reset_undoes_done(bench):
    sweeper = Sweeper("s", FIVE)
    sweeper.done(point := sweeper.next(), {"n": 2})
    for late in (sweeper.skip, sweeper.retry, sweeper.release):
        late(point)
    assert sweeper.reset() == 0 and numbers(sweeper, "done") == [1, 2]
    assert sweeper.reset("done") == 2 and counts(sweeper) == {"pending": 5}


def test_an_attempt_settles_its_point_however_the_block_ends(bench):
    sweeper = Sweeper("s", FIVE, retries=0)
    with sweeper.attempt(sweeper.next()):
        pass
    with sweeper.attempt(point := sweeper.next()):
        sweeper.skip(point)
    for error in (ValueError, KeyboardInterrupt):
        with pytest.raises(error), sweeper.attempt(sweeper.next()):
            raise error
    with sweeper.attempt(point := sweeper.next()):
        sweeper.release(point)
        assert sweeper.next("n == 5") == point
    found = {state: numbers(sweeper, state) for state in sweeper.progress()}
    assert found == {"done": [1], "skipped": [2], "failed": [3], "pending": [4], "running": [5]}


def test_progress_is_given_for_each_level_that_a_point_has(bench):
    sweeper = Sweeper("s", {"app": {"cases": {"ft": {"ranks": [8, 16]}, "ep": {}, "sp": {"ranks": [16]}}}})
    sweeper.done({"app": "ft", "ranks": 16})
    sweeper.next()
    none = dict.fromkeys(["pending", "running", "done", "skipped", "failed"], 0)
    assert sweeper.progress() == none | {"pending": 2, "running": 1, "done": 1}
    assert sweeper.progress("ranks") == {"8": none | {"running": 1}, "16": none | {"done": 1, "pending": 1}}


def test_threads_and_processes_do_each_point_once(bench, start, each_lock):
    params = {"n": {"from": 1, "to": 600}}
    inherited = Sweeper("s", params)
    gate = multiprocessing.get_context("fork").Barrier(9)

    def loop(sweeper):
        first = sweeper.next()
        gate.wait(60)
        for point in filter(None, [first]):
            note(point["n"])
            sweeper.done(point)
        for point in sweeper:
            with sweeper.attempt(point):
                note(point["n"])

    def work():
        own = [inherited, inherited, pickle.loads(pickle.dumps(inherited))]
        threads = [threading.Thread(target=loop, args=[sweeper]) for sweeper in own]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    for process in [start(work) for _ in range(3)]:
        process.join()
    assert sorted(map(int, bench.lines())) == list(range(1, 601))
    assert counts(inherited) == {"done": 600}


def test_a_claim_lasts_as_long_as_its_process_and_no_longer(bench, start, each_lock):
    def hold():
        sweeper = Sweeper("s", {"n": [1]})
        sweeper.next()
        if not os.fork():
            note(os.getpid())
        signal.pause()

    holder = start(hold)
    child = int(wait_for(bench.lines)[0])
    try:
        sweeper = Sweeper("s", {"n": [1]})
        os.kill(holder.pid, signal.SIGSTOP)
        assert sweeper.next() is None and counts(sweeper) == {"running": 1}
        holder.kill()
        holder.join()
        assert sweeper.next() == {"n": 1}, "a child that outlives the holder must not keep its claim"
    finally:
        os.kill(child, signal.SIGKILL)
    sweeper.close()
    assert os.listdir("s/workers") == []


def test_a_point_that_kills_every_worker_fails_in_the_end(bench, start, caplog):
    def work():
        sweeper = Sweeper("s", FIVE)
        for point in sweeper:
            note(point["n"])
            die() if point["n"] == 2 else sweeper.done(point)

    for _ in range(6):
        start(work).join()
    sweeper = Sweeper("s", FIVE)
    assert Counter(bench.lines()) == {"1": 1, "2": 6, "3": 1, "4": 1, "5": 1}
    assert counts(sweeper) == {"done": 4, "failed": 1} and "6 workers died holding n=2" in caplog.text


@pytest.mark.parametrize(("error", "state"), [(KeyboardInterrupt, "pending"), (ValueError, "failed")])
def test_leaving_by_ctrl_c_costs_a_point_nothing_but_raising_does(bench, error, state):
    for _ in range(6):
        with pytest.raises(error), Sweeper("s", {"n": [1]}) as sweeper:
            assert sweeper.next()
            raise error
    assert counts(sweeper) == {state: 1}


@pytest.mark.slow
def test_workers_killed_at_any_moment_lose_and_repeat_no_finished_point(bench, start):
    params = {"n": {"from": 1, "to": 1500}}
    kills = 12
    dice = random.Random(1)

    def work(limit=None):
        sweeper = Sweeper("s", params)
        for count, point in enumerate(sweeper):
            if count == limit:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)  # as abrupt as SIGKILL, and at a moment of its own
                signal.setitimer(signal.ITIMER_REAL, 0.0001 * (1 + limit % 9))
            note(f"begin {point['n']}")
            sweeper.done(point)
            note(f"end {point['n']}")

    for _ in range(kills // 3):
        for process in [start(lambda limit=dice.randrange(40): work(limit)) for _ in range(3)]:  # noqa: B008
            process.join()
            assert process.exitcode == -signal.SIGALRM
    work()
    begun = Counter()
    ended = set()
    for what, n in map(str.split, bench.lines()):
        assert n not in ended
        if what == "end":
            ended.add(n)
        else:
            begun[n] += 1
    assert len(begun) == 1500 and begun.total() <= 1500 + kills
    assert counts(Sweeper("s", params)) == {"done": 1500}


def test_a_log_cut_at_any_byte_keeps_its_whole_lines(bench):
    with Sweeper("s", FIVE) as sweeper:
        sweeper.done({"n": 1}, {"n": 2})
    whole = Path("s/sweep.jsonl").read_bytes()
    for size in range(len(whole)):
        Path("s/sweep.jsonl").write_bytes(whole[:size])
        Sweeper("s", FIVE).done({"n": 5})
        first_mark_is_whole = whole[:size].count(b"\n") == 2
        assert numbers(Sweeper("s", FIVE), "done") == ([1, 5] if first_mark_is_whole else [5])


def test_a_damaged_line_is_named_and_the_rest_count(bench, caplog):
    Sweeper("s", FIVE).done({"n": 1}, {"n": 2}, {"n": 3})
    path = Path("s/sweep.jsonl")
    path.write_bytes(path.read_bytes().replace(b'"2"', b"\0\0\0").replace(b'"done"}\n', b'"done"}\r\n\n'))
    assert numbers(Sweeper("s", FIVE), "done") == [1, 3] and caplog.text.count("is damaged") == 1


def test_a_copy_of_a_folder_in_use_has_no_claims_and_leaves_the_originals_alone(bench):
    sweeper = Sweeper("s", FIVE)
    sweeper.next()
    shutil.copytree("s", "copy")
    assert counts(Sweeper("copy", FIVE)) == {"pending": 5}
    assert numbers(Sweeper("s", FIVE), "running") == [1]


def test_a_folder_that_cannot_be_used_is_named(bench, monkeypatch):
    sweeper = Sweeper("s", FIVE)
    shutil.rmtree("s")
    with pytest.raises(ResultsError, match="was removed or cut while in use"):
        sweeper.next()
    other = bench.write('{"benchyard_sweep":2}\nmore', "s/sweep.jsonl")
    with pytest.raises(ResultsError, match="is not a sweep that this benchyard can read"):
        Sweeper("s", FIVE)
    assert other.read_text().endswith("more")
    with pytest.raises(ResultsError, match=r"cannot use the sweep in .*: Not a directory"):
        Sweeper(other, FIVE)

    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(ResultsError, match="on a file system without locks"):
        Sweeper("t", FIVE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: Sweeper("t"), "give either `params` or `points`"),
        (lambda s: Sweeper("t", {"a": [1], "b": []}), 'params.b: the parameter "b" has no value'),
        (lambda s: Sweeper("t", {name: range(1000) for name in "abc"}), "past the limit of 2,000,000"),
        (lambda s: Sweeper("t", FIVE, retries=-1), "retries: "),
        (lambda s: Sweeper("t", points=FIVE), "a point is a dict of names and values, not 'n'"),
        (lambda s: Sweeper("t", points=5), "points: expected a list of dicts"),
        (lambda s: Sweeper("t", points=[{"a": {"b": 1}}]), "\"a\" cannot be {'b': 1}"),
        (lambda s: s.done({"n": 6}), "n=6 is not a point of this sweep"),
        (lambda s: s.done({"n": 1}, None), "a point is a dict of names and values, not None"),
        (lambda s: s.next("m > 1"), 'where: unknown name "m"'),
        (lambda s: s.next({"n": 1}), "where: expected an expression"),
        (lambda s: s.attempt({"n": 1}).__enter__(), "n=1 is pending. Claim it"),
        (lambda s: s.reset("skiped"), 'Did you mean "skipped"?'),
        (lambda s: s.progress("size"), 'by: unknown parameter "size"'),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(bench, call, message):
    sweeper = Sweeper("s", FIVE)
    with pytest.raises(InputError) as caught:
        call(sweeper)
    assert message in str(caught.value)
    assert counts(sweeper) == {"pending": 5} and not os.path.exists("t")
