"""What must hold whatever has struck. Each check raises `BrokenError`."""

import contextlib
import itertools
import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from support.bench import wait_for

from endurance.campaign_file import FINAL_RUNS, FINALISTS, expected_verdict
from endurance.errors import BrokenError
from endurance.run_log import Start
from endurance.ways import Feature

# A scheduler takes this long to give up a job on a node that has crashed, and sshd to notice a link that was cut.
LEAVING_S = 150
_LOOKING_AT_DISK_S = 2  # for the end of an attempt on a busy machine
# What a command writes is masked only once its attempt has ended. The last two are a running service's log, and the
# end of a failed run's log that a host with no Python keeps until a controller has read it.
_WRITTEN_BY_COMMANDS = re.compile(r"service\.log(\.\d+)?|stdout.*|state|service-.*|.*\.said")


class Counted(NamedTuple):
    """A run's row, and the start from which its result comes."""

    row: dict
    start: Start


# Results.


def no_run_has_two_results(trial):
    for controller in trial.controllers.values():
        counts = Counter(record["id"] for record in controller.verdicts())
        if twice := [run for run, count in counts.items() if count > 1]:
            raise BrokenError(f"several results for {twice}")


def no_run_is_repeated(trial, log):
    """A command starts again only if a fault that may cost work struck its last start, before it had a result."""
    overruled = {run for controller in trial.controllers.values() for run, _ in controller.overruled()}
    for earlier, later in _restarts(log):
        if later.run not in overruled and not any(excuse.covers(earlier) for excuse in trial.excuses):
            raise BrokenError(f"{later.run} was repeated: {earlier}, then {later}")


def _restarts(log):
    """Each start after a run's first, with the one before it."""
    last = {}
    for start in log.starts:
        if start.run in last:
            yield last[start.run], start
        last[start.run] = start


def every_run_has_a_row(controller, rows):
    if len(rows) != controller.file.run_count:
        raise BrokenError(f"{len(rows)} rows for {controller.file.run_count} runs")


def _failed_just_before_room_was_made(trial, controller):
    """A host with no Python looks at the free space only after an attempt, so it cannot tell why these runs failed."""
    if not trial.way.has(Feature.NO_PYTHON):
        return set()
    failed = [record for record in controller.verdicts() if record.get("exit_code") == 1]
    return {
        record["id"]
        for record in failed
        if any(abs(record["ended"] - freed_at) < _LOOKING_AT_DISK_S for freed_at in trial.disk_freed_at)
    }


def every_run_has_its_verdict(trial, rows):
    """Besides the runs that must fail, each server that was killed may fail one."""
    without_server = [row for row in rows if row["cause"] == "service"][: trial.servers_killed]
    for row in rows:
        if row["status"] in ("pending", "running", "cancelled"):
            raise BrokenError(f"no result for {row['id']}: it is {row['status']}")
        if (row["status"], row["cause"]) != expected_verdict(row) and row not in without_server:
            verdict = f"{row['status']}, {row['cause']} ({row['message']})"
            raise BrokenError(f"a wrong verdict for {row['id']} of the task {row['task']}: {verdict}")


def every_result_is_its_own(controller, rows, log):
    """Its output, file and metric all come from one start of its own that went to its end. Returns those starts."""
    starts = {start.token: start for start in log.starts}
    started_runs = {start.run for start in log.starts}
    counted = []
    for row in rows:
        if row["status"] == "skipped" and row["id"] in started_runs:
            raise BrokenError(f"{row['id']} is skipped, but it has started")
        if row["status"] == "skipped" or row["cause"] == "service":
            continue
        folder = controller.results / str(row["dir"])
        try:
            printed = re.findall(r"^token (\d+)\n", (folder / "stdout").read_text(), re.MULTILINE)
            made = (folder / "made").read_text()
        except OSError as error:
            raise BrokenError(f"a wrong result for {row['id']}: {error}") from None
        token = made.removeprefix("input\n").removesuffix("\n")
        is_own = token in log.done_at and starts[token].run == row["id"]
        has_metric = row["status"] != "passed" or str(row["metrics"].get("token")) == token
        if not is_own or not has_metric or printed != [token] or made != f"input\n{token}\n":
            raise BrokenError(f"a wrong result for {row['id']}: {printed}, {made!r}, {row['metrics']}")
        counted.append(Counted(row, starts[token]))
    return counted


def no_started_run_is_forgotten(trial, controller, rows, log):
    """A search that lost a point would spend more than its budget."""
    known = {row["id"] for row in rows}
    for start in log.starts:
        if start.campaign != controller.name or start.run in known:
            continue
        if not any(excuse.loses_records and excuse.covers(start) for excuse in trial.excuses):
            raise BrokenError(f"{start.run} has started, but is in no row")


# What each feature adds.


def checkpoints_are_carried_over(trial, log):
    for earlier, later in _restarts(log):
        if earlier.token in log.carried.get(later.token, ()):
            continue
        if not any(excuse.loses_files and excuse.covers(earlier) for excuse in trial.excuses):
            raise BrokenError(f"the checkpoint of {later.run} was lost: {earlier}, then {later}")


def the_search_keeps_its_budget_and_finds_its_winner(trial, controller, rows):
    """The score is `x` during the search and `-x` in the final runs."""
    tried = [row for row in rows if row["task"] == "tune" and row["repeat"] == 1]
    points = {row["params"]["x"] for row in tried}
    if not len(points) == len(tried) == trial.way.runs:
        raise BrokenError(f"the search tried {len(points)} points in {len(tried)} runs, for {trial.way.runs}")
    best = sorted(row["params"]["x"] for row in tried if row["status"] == "passed")[:FINALISTS]
    final_runs = Counter(row["params"]["x"] for row in rows if row["task"] == "tune" and row["repeat"] > 1)
    if final_runs != dict.fromkeys(best, FINAL_RUNS):
        raise BrokenError(f"the finalists are {dict(final_runs)}, and the best points {best}")
    follower = next(row for row in rows if row["task"] == "install")
    winner = (controller.results / follower["dir"] / "winner").read_text().strip()
    if winner != str(max(best)):
        raise BrokenError(f"the winner is {winner}, but {max(best)} had the best final runs")


def each_run_had_its_own_instance(counted, log):
    """One instance answered it before and after its work. That had the run's label, and served no other round."""
    rounds = {}
    for row, start in counted:
        if row["task"] != "client":
            continue
        answers = log.answers.get(start.token, [])
        if len(answers) != 2 or answers[0] != answers[1] or answers[0].label != row["params"]["label"]:
            raise BrokenError(f"{row['id']} measured the wrong instance: {row['params']} was answered by {answers}")
        if rounds.setdefault(answers[0].instance, row["repeat"]) != row["repeat"]:
            raise BrokenError(f"the instance {answers[0].instance} served two rounds")


def no_host_has_two_servers(log):
    if log.overlapping_instances:
        raise BrokenError(f"the instances {log.overlapping_instances} found another server on their host")


def no_counted_runs_overlap(counted, log):
    starts = sorted((start for _, start in counted), key=lambda start: (start.hosts[0], start.time))
    for earlier, later in itertools.pairwise(starts):
        if earlier.hosts[0] == later.hosts[0] and later.time < log.done_at[earlier.token]:
            raise BrokenError(f"two runs overlap on one host: {earlier} and {later}")


# What is left behind.


def _must_go(find_left, timeout_s, when):
    with contextlib.suppress(AssertionError):
        wait_for(lambda: not find_left(), timeout_s)
        return
    if left := find_left():
        raise BrokenError(f"left {when}: {left}")


def _running(trial, is_meant):
    return [" ".join(process.words)[:150] for process in trial.site.processes().values() if is_meant(process)]


def no_server_is_left(trial, timeout_s):
    _must_go(lambda: _running(trial, lambda process: process.instance), timeout_s, "with no controller")


def no_command_is_left(trial, timeout_s):
    """No run, no server, and nothing that either has started."""
    _must_go(lambda: _running(trial, lambda process: process.is_users), timeout_s, "after a stop")


def nothing_is_left(trial, timeout_s=LEAVING_S):
    def find_left():
        return _running(trial, lambda process: process.is_of_campaign) or trial.site.queue()

    _must_go(find_left, timeout_s, "at the end")


def no_secret_is_on_disk(trial, is_over=True):
    """Until the campaign is over, what commands write is spared, and a file is read only if it has changed."""
    paths = [str(trial.messages)]
    for top in (trial.bench.results.parent, *trial.site.disks()):
        for folder, _, names in os.walk(top):
            paths += [f"{folder}/{name}" for name in names if is_over or not _WRITTEN_BY_COMMANDS.fullmatch(name)]
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.stat(path)
            version = (status.st_size, status.st_mtime_ns)
            if not is_over and trial.searched_files.get(path) == version:
                continue
            trial.searched_files[path] = version
            if os.path.isfile(path) and trial.secret.encode() in Path(path).read_bytes():
                raise BrokenError(f"the secret is in {path}")


def no_traceback_was_shown(trial):
    if "Traceback" in trial.messages.read_text(errors="replace"):
        raise BrokenError("the controller showed a traceback")


def check_meanwhile(trial):
    log = trial.log()
    no_traceback_was_shown(trial)
    no_run_has_two_results(trial)
    no_run_is_repeated(trial, log)
    no_host_has_two_servers(log)
    if trial.way.has(Feature.CHECKPOINTS):
        checkpoints_are_carried_over(trial, log)
    no_secret_is_on_disk(trial, is_over=False)


def check_at_the_end(trial):
    check_meanwhile(trial)
    log = trial.log()
    counted = []
    for controller in trial.controllers.values():
        rows = trial.bench.rows(controller.results)
        every_run_has_a_row(controller, rows)
        excused = _failed_just_before_room_was_made(trial, controller)
        judged = [row for row in rows if row["id"] not in excused]
        every_run_has_its_verdict(trial, judged)
        counted += every_result_is_its_own(controller, judged, log)
        no_started_run_is_forgotten(trial, controller, rows, log)
        if trial.way.has(Feature.SEARCH):
            the_search_keeps_its_budget_and_finds_its_winner(trial, controller, rows)
    each_run_had_its_own_instance(counted, log)
    if trial.way.has(Feature.TWO_CAMPAIGNS):
        no_counted_runs_overlap(counted, log)
    nothing_is_left(trial)
    no_secret_is_on_disk(trial)
