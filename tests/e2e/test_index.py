"""The index is a cache: whatever happens to it or to the journal, each answer is the one that the journal gives."""

import errno
import logging
import os
import random
import re
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
from support.busy_host import without_busy_warning
from support.command_line import in_process

import benchyard
from benchyard.api import reading
from benchyard.model.records import Attempt, Began, Charged, Ended, JobCharge, Named, Ordered, Reset
from benchyard.store import index
from benchyard.store.folder import Folder

RESULTS = Path("results/c")
INDEX = RESULTS / index.INDEX_FOLDER
JOURNAL = RESULTS / "journal.jsonl"
# More points than a task has leaders.
SWEEP = r"""
    run: echo score 5 ${{ n }}
    tasks:
      wide:
        params: {n: {from: 1, to: 130}}
        metrics: {score: {regex: 'score (\d+)', expect: {min: 2}}}
      deep:
        params: {n: [1, 2, 3]}
        repeat: {min: 3, max: 8, precision: 1%}
"""
SMALL = """
    tasks:
      build: {run: "echo built"}
      test: {needs: [build], params: {n: [0, 1]}, run: "sh work.sh ${{ n }}"}
"""
QUESTIONS = [
    ("status",),
    ("status", "--format", "json"),
    ("summary", "--sort", "wall_s", "--top", "10"),
    ("summary", "--sort", "score:higher", "--top", "100", "--format", "markdown"),
    ("summary", "--sort", "score", "--top", "3", "--format", "json"),
    ("summary", "--sort", "score", "--top", "3", "--metric", "score"),
    ("summary", "--sort", "wall_s", "--top", "101", "--format", "csv"),
]


@pytest.fixture(autouse=True)
def index_every_journal(monkeypatch, caplog):
    monkeypatch.setattr(index, "LEAST_JOURNAL_BYTES", 0)
    monkeypatch.setattr(logging.getLogger("benchyard"), "propagate", True)
    caplog.set_level(logging.INFO, "benchyard")


@pytest.fixture
def ask(caplog):
    """Gives all that a command prints and logs, without the times that have passed."""

    def ask(*arguments, status=0):
        time.sleep(0.011)  # an entry is not trusted if it was written in the same clock tick as the journal
        caplog.clear()
        done = in_process(*arguments, status=status)
        text = "\n".join([*without_busy_warning(caplog.messages), done.stdout, done.stderr])
        return re.sub(r"(started|results?,|began) .+? (ago|old)", r"\1 \2", text)

    return ask


def without_index():
    return mock.patch.object(index, "LEAST_JOURNAL_BYTES", 1 << 60)


def without_reading():
    return mock.patch.object(Folder, "journal_state", side_effect=AssertionError("the journal was read"))


def random_records(chance, count):
    """Ends of all kinds, with ties, missing values and warnings; and resets, open attempts, tags and costs."""
    folder = Folder(RESULTS)
    journal_state, _ = folder.journal_state()
    plan = folder.plan(journal_state)
    ids = [run_id for point in plan.points for run_id in plan.possible_ids(point)]
    records = [Named(f"t{chance.randrange(3)}"), Charged("a", "s", 1.0, [JobCharge("1", "settled", chance.random())])]
    for run_id in chance.sample(ids, count):
        n = journal_state.of(run_id).n + 1
        metrics = {"wall_s": chance.randint(1, 40) / 8, "score": chance.choice([None, 1, 2.5, [3, None], 7, 9, 11])}
        warnings = ("load: busy",) if chance.random() < 0.1 else ()
        status = chance.choices(["passed", "failed", "skipped", "reset", "running"], [88, 6, 3, 2, 1])[0]
        if status == "reset":
            records.append(Reset([run_id]))
        elif status == "running":
            records += [Ordered([Attempt(run_id, n, "runs/x", ("a",))]), Began(run_id, time.time())]
        else:
            message = None if status == "passed" else f"{chance.choice('ab')} went wrong {chance.randrange(9)} times"
            records.append(Ended(run_id, n, status, message=message, metrics=metrics, warnings=warnings))
    return records


def append(chance, count=20):
    records = random_records(chance, count)
    with Folder(RESULTS).locked() as journal:
        journal.append(records)


def tear(chance):
    with JOURNAL.open("ab") as file:
        file.write(b'{"is":"ended","id":"12')


def truncate(chance):
    os.truncate(JOURNAL, JOURNAL.stat().st_size - chance.randrange(1, 900))


def edit_keeping_size_and_date(chance):
    before = JOURNAL.stat()
    JOURNAL.write_bytes(JOURNAL.read_bytes().replace(b'"status":"passed"', b'"status":"failed"', 3))
    os.utime(JOURNAL, ns=(before.st_atime_ns, before.st_mtime_ns))


def damage_a_line(chance):
    with JOURNAL.open("r+b") as file:
        file.seek(JOURNAL.stat().st_size - chance.randrange(1000, 2000))
        file.write(b"\0" * 20)


def edit_the_plan(chance):
    (plan,) = RESULTS.glob("definitions/*/plan.json")
    plan.write_bytes(plan.read_bytes().replace(b'"min":2', b'"min":8'))


def replace_by_a_copy(chance):
    RESULTS.rename("original")
    shutil.copytree("original", RESULTS)
    shutil.rmtree("original")
    edit_keeping_size_and_date(chance)


def damage_the_index(chance):
    for entry in sorted(INDEX.glob("*")):
        content = entry.read_bytes()
        header, _, body = content.partition(b"\n")
        other_digits = header + b"\n" + body.replace(b"1", b"2")
        entry.write_bytes(chance.choice([b"", content[:-1], other_digits, chance.randbytes(99)]))


def delete_some_entries(chance):
    for entry in sorted(INDEX.glob("*"))[chance.randrange(2) :: 2]:
        entry.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_no_change_to_the_folder_or_the_index_changes_an_answer(bench, ask, seed):
    chance = random.Random(seed)
    bench.run(SWEEP, task="wide", where="n == 1")
    append(chance, 150)
    changes = [append, truncate, edit_keeping_size_and_date, edit_the_plan, replace_by_a_copy]
    changes += [damage_the_index, delete_some_entries]
    chance.shuffle(changes)
    for change in [*changes, tear, damage_a_line]:
        change(chance)
        with without_index():
            expected = [ask(*question) for question in QUESTIONS]
        for _ in ("while it is filled", "once it is full"):
            assert [ask(*question) for question in QUESTIONS] == expected, change.__name__
    assert "is damaged at line" in expected[0]


def run_small(bench, ask):
    bench.write("exit $1", "work.sh")
    bench.write(SMALL)
    return ask("run", status=1)


def test_after_a_run_the_usual_commands_read_no_record_and_answer_the_same(bench, ask):
    run_small(bench, ask)
    questions = [("run", 1), ("status", 0), ("summary --sort max_rss_bytes --top 1", 0), ("run", 1)]
    shutil.rmtree(RESULTS / "failed")
    size = JOURNAL.stat().st_size
    with without_reading():
        found = [ask(*words.split(), status=status) for words, status in questions]
    assert JOURNAL.read_bytes()[size:].count(b'{"is":"opened"') == 2
    assert len(list((RESULTS / "failed").iterdir())) == 1
    with without_index():
        assert found == [ask(*words.split(), status=status) for words, status in questions]
    assert "nothing to run" in found[0] and "1 run failed" in found[1]


@pytest.mark.slow
def test_a_finished_campaign_still_notices_what_has_changed(bench, ask):
    run_small(bench, ask)
    assert "1 to run" in ask("run", "--retry-failed", status=1)
    bench.write("exit 0", "work.sh")
    assert "Changed since they were measured: work.sh" in ask("run")
    for folder in RESULTS.glob("runs/build/*"):
        shutil.rmtree(folder)
    assert "3 runs to make" in ask("run")
    bench.write(SMALL.replace("[0, 1]", "[0, 1, 2]"))
    assert "1 to run" in ask("run")
    with without_reading():
        assert "nothing to run" in ask("run")


def test_a_run_makes_no_index_of_a_journal_that_something_else_has_changed(bench, ask):
    bench.write(f"run: printf x | dd of={JOURNAL} conv=notrunc")
    ask("run")
    assert not INDEX.exists()


def test_an_index_of_another_version_is_not_used(bench, ask):
    bench.run("run: 'true'")
    other_version = mock.patch.object(index, "_program_stamp", return_value="other")
    with other_version, without_reading(), pytest.raises(AssertionError, match="was read"):
        ask("status")


@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOSPC])
def test_results_are_read_though_no_index_can_be_written(bench, ask, number):
    with without_index():
        bench.run("run: 'true'")
        expected = ask("status")
    with mock.patch("os.replace", side_effect=OSError(number, os.strerror(number))):
        assert ask("status") == expected
    assert not list(INDEX.iterdir())


def test_the_index_follows_no_link_and_waits_on_no_pipe(bench, ask):
    bench.run("run: 'true'")
    expected = ask("status")
    kept = bench.write("mine", "elsewhere/counts")
    (INDEX / "counts").unlink()
    (INDEX / "counts").symlink_to(kept)
    (INDEX / "outline").unlink()
    os.mkfifo(INDEX / "outline")
    assert ask("status") == expected
    shutil.rmtree(INDEX)
    INDEX.symlink_to(kept.parent)
    assert ask("status") == expected
    assert [path.read_text() for path in kept.parent.iterdir()] == ["mine"]


def test_the_closing_table_follows_the_encoding_of_today(bench, ask):
    bench.write("params: {gap: [1±2, 3]}\nrun: echo ${{ gap }}")
    with mock.patch("benchyard.text.terminal_tables.sys") as system:
        system.stdout.encoding = "ascii"
        ask("run")
        assert "1+/-2" in ask("run")
    assert "1+/-2" not in ask("run")


def test_the_index_is_closed_to_others_once_its_journal_is(bench, ask):
    bench.run("run: 'true'")
    INDEX.chmod(0o755)
    JOURNAL.chmod(0o600)
    ask("status")
    assert stat.S_IMODE(INDEX.stat().st_mode) == 0o700


def test_the_index_of_a_campaign_with_secrets_is_closed_to_others(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-long-secret")
    bench.run("run: 'true'")
    bench.run("run: 'true'\nsecrets: [TOKEN]", fresh=True)
    for path in (RESULTS, INDEX, INDEX / "outline"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path


def test_readers_beside_a_writer_see_a_state_that_the_journal_had(bench):
    bench.run("params: {n: {from: 1, to: 20}}\nrun: 'true'", where="n == 1")
    folder = Folder(RESULTS)
    points = folder.plan(folder.journal_state()[0]).points

    def passed():
        return reading.status_data(str(RESULTS))["tasks"]["c"]["passed"]

    with ThreadPoolExecutor(3) as pool, folder.locked() as journal:
        readings = []
        for count, point in enumerate(points[1:], 2):
            journal.append([Ended(point.run_id(1), 1, "passed")])
            readings += [(count, pool.submit(passed)) for _ in range(2)]
            assert passed() == count
        assert all(count <= later.result() <= 20 for count, later in readings)


def test_the_results_that_python_gets_outlive_their_folder(bench):
    bench.run("run: 'true'")
    results = benchyard.load("c.yaml").run()
    shutil.rmtree(RESULTS)
    assert results.ok and len(results.rows()) == 1
