"""What must hold whatever has struck. Each check raises `BrokenError`."""

import contextlib
import os
from collections import Counter
from pathlib import Path

from support.bench import wait_for

from endurance.trial import BrokenError

# A scheduler takes this long to give up a job on a node that has crashed, and sshd to notice a link that was cut.
LEAVING_S = 150


def no_run_has_two_results(trial):
    if twice := [run for run, count in Counter(result["id"] for result in trial.results()).items() if count > 1]:
        raise BrokenError(f"several results for {twice}")


def every_run_has_its_result(trial):
    """It has passed, and its output, file and metric all come from one start of its own that went to its end."""
    rows, bench, completed = trial.bench.rows(trial.bench.results), trial.bench, trial.completed()
    if len(rows) != trial.way.runs:
        raise BrokenError(f"{len(rows)} rows for {trial.way.runs} runs")
    for row in rows:
        if row["status"] != "passed":
            raise BrokenError(f"no result for {row['id']}: it is {row['status']} ({row['message']})")
        own = [start.token for start in trial.starts() if start.run == row["id"] and start.token in completed]
        try:
            found = bench.output(row).partition("\n")[2], bench.output(row, "made"), row["metrics"]["token"]
        except (OSError, TypeError) as error:
            found = error
        if found not in [(f"token {token}\n", f"input\n{token}\n", int(token)) for token in own]:
            raise BrokenError(f"a wrong result for {row['id']}: {found}, from the starts {own}")


def no_run_is_repeated(trial):
    """A command starts again only if a fault that may cost work struck its last start, before it had a result."""
    last = {}
    for start in trial.starts():
        if start.run in last and not any(excuse.covers(last[start.run]) for excuse in trial.excuses):
            raise BrokenError(f"{start.run} was repeated: {last[start.run]}, then {start}")
        last[start.run] = start


def nothing_is_left(trial, timeout_s=LEAVING_S):
    def left():
        running = [" ".join(each.words)[:150] for each in trial.site.processes().values() if each.is_of_campaign]
        return running or trial.site.queue()

    with contextlib.suppress(AssertionError):
        wait_for(lambda: not left(), timeout_s)
        return
    raise BrokenError(f"left running or queued: {left()}")


def no_secret_is_on_disk(trial, over=True):
    """What a run prints is masked only once it has ended, so until the campaign is `over`, `stdout` is spared."""
    tops = [trial.bench.results, *trial.site.disks()]
    files = [Path(folder, name) for top in tops for folder, _, names in os.walk(top) for name in names]
    for path in (trial.said, *(path for path in files if over or not path.name.startswith("stdout"))):
        with contextlib.suppress(OSError):
            if path.is_file() and trial.secret.encode() in path.read_bytes():
                raise BrokenError(f"the secret is in {path}")


def no_traceback_was_shown(trial):
    if "Traceback" in trial.said.read_text(errors="replace"):
        raise BrokenError("the controller showed a traceback")


def check_meanwhile(trial):
    no_traceback_was_shown(trial)
    no_run_has_two_results(trial)
    no_run_is_repeated(trial)
    no_secret_is_on_disk(trial, over=False)


def check_at_the_end(trial):
    check_meanwhile(trial)
    every_run_has_its_result(trial)
    nothing_is_left(trial)
    no_secret_is_on_disk(trial)
