"""The kinds of fault. Each gets a start that is at work, with its process, and returns whether it really struck."""

import contextlib
import errno
import os
import re
import signal
import time
from dataclasses import dataclass

from endurance import dials, processes
from endurance.trial import Excuse, Start, Trial

_LARGEST_DISK_BYTES = 32 << 20
# These reach the disk before anything is done about them, so no power cut can take them.
_SYNCED = {"leased", "released", "submitted", "delegated", "handedover", "late"}
_SYNCED_FOR_JOBS = {"ordered"}


@dataclass(frozen=True)
class Aim:
    """`table` has the site's processes. Faults that last are `brief` in the short version."""

    trial: Trial
    start: Start
    process: processes.Process
    table: dict
    brief: bool

    @property
    def host(self):
        return self.start.hosts[0]

    def span_s(self, shortest, longest):
        return 1 if self.brief else self.trial.rng.uniform(shortest, longest)

    def is_at_work(self):
        """Whether some run's command is."""
        return processes.lives(self.process.pid) or bool(self.trial.under_way(self.trial.site.processes()))

    def agents(self):
        """The run's worker, its agent, and in a job the job runner."""
        return [each.pid for each in processes.ancestors(self.process, self.table) if each.is_agent]

    @contextlib.contextmanager
    def costing(self, host, longer_s=0.0):
        """A reservation is one job, so a fault on one of its hosts may end the work on all."""
        finished = self.trial.finished()
        yield
        host = None if "nodes" in self.trial.way.keys else host
        self.trial.excuses.append(Excuse(time.time() + longer_s, host, lambda run: run not in finished))


def _soon(condition, limit_s):
    """Asks seldom, to leave the CPU to the campaigns."""
    deadline, pause_s = time.monotonic() + limit_s, 0.05
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(pause_s := min(2 * pause_s, limit_s / 30))
    return bool(holds)


def _kill(aim, pids):
    struck = aim.is_at_work() and processes.send(pids, signal.SIGKILL)
    return struck and _soon(lambda: not any(map(processes.lives, pids)), 30)


def _kill_controller(aim):
    controller, at_work = aim.trial.controller, aim.is_at_work()
    controller.kill()
    return controller.wait() == -signal.SIGKILL and at_work


def kill_controller(aim):
    struck = _kill_controller(aim)
    time.sleep(aim.span_s(0, 4))
    aim.trial.start()
    return struck


def kill_relay(aim):
    relays = [pid for pid, process in aim.table.items() if process.is_relay]
    return bool(relays) and _kill(aim, [aim.trial.rng.choice(relays)])


def kill_worker(aim):
    with aim.costing(aim.host):
        return _kill(aim, aim.agents()[:1])


def kill_agent(aim):
    """Or a job runner. Where no scheduler would have to clear up, the worker may go with it."""
    agents, site = aim.agents(), aim.trial.site
    choices = [[pid] for pid in agents[1:]] + [agents] * (not site.has_shared_disk)
    with aim.costing(aim.host, longer_s=2):
        return bool(agents[1:]) and _kill(aim, aim.trial.rng.choice(choices))


def cut_host(aim):
    """For less than `lost_after`, which costs nothing unless a scheduler gives the host up."""
    site = aim.trial.site
    cost = aim.costing(aim.host, site.hindsight_s) if site.has_shared_disk else contextlib.nullcontext()
    with cost, site.cut(aim.host) as silent:
        struck = silent and aim.is_at_work()
        time.sleep(aim.span_s(1, 11))
    return struck


def _stay_away(aim):
    """Until the host's runs are given up, if they are: a job on a shared disk may carry on with no network."""
    trial = aim.trial

    def losses():
        lost = (each for each in trial.records("ended") if each.get("cause") == "lost")
        return [each for each in lost if aim.host in each.get("hosts", ())]

    before = losses()
    _soon(lambda: losses() != before or trial.controller.poll() is not None, aim.span_s(50, 60))


def lose_host(aim):
    site = aim.trial.site
    with aim.costing(aim.host, site.hindsight_s), site.cut(aim.host) as silent:
        struck = silent and aim.is_at_work()
        _stay_away(aim)
    return struck


def crash_host(aim):
    site, at_work = aim.trial.site, aim.is_at_work()
    with aim.costing(aim.host, site.hindsight_s), site.crashed(aim.host, aim.process) as dead:
        if aim.trial.rng.random() < 0.25:
            _stay_away(aim)
        else:
            time.sleep(aim.span_s(0, 5))
    return dead and at_work


def stop_scheduler(aim):
    site = aim.trial.site
    daemons = [pid for pid, process in aim.table.items() if process.name in site.daemons]
    try:
        processes.send(daemons, signal.SIGSTOP)
        struck = aim.is_at_work() and not site.scheduler_answers()
        time.sleep(aim.span_s(0, 12))
    finally:
        processes.send(daemons, signal.SIGCONT)
    return struck and _soon(site.scheduler_answers, 60)


def _fill(aim, disk, host):
    """As a runaway process would: whatever is freed meanwhile is taken too."""
    struck, until = False, time.monotonic() + aim.span_s(1, 6)
    with (
        aim.costing(host, longer_s=5),
        contextlib.suppress(FileNotFoundError, ProcessLookupError),  # the process that led to the disk has ended
        open(os.open(disk, os.O_TMPFILE | os.O_WRONLY), "wb", buffering=0) as filler,
    ):
        size = os.fstatvfs(filler.fileno())
        assert size.f_blocks * size.f_frsize <= _LARGEST_DISK_BYTES, f"{disk} is not a disk for filling"
        aim.trial.may_stop = True
        while time.monotonic() < until:
            try:
                filler.write(bytes(1 << 20))
            except OSError as error:
                struck = struck or (error.errno == errno.ENOSPC and aim.is_at_work())
                time.sleep(0.1)
    return struck


def fill_results_disk(aim):
    """The controller then stops, and cancels all that is under way."""
    return _fill(aim, aim.trial.bench.results.parent, None)


def fill_host_disk(aim):
    trial, site = aim.trial, aim.trial.site
    if "root" not in site.keys | trial.way.keys:
        return False
    return _fill(aim, site.disk_of(aim.process), None if site.has_shared_disk else aim.host)


def tear_journal(aim):
    """A power cut at the controller: up to four records are cut off, or turned into zeros, from mid-line on."""
    trial, struck = aim.trial, _kill_controller(aim)
    whole = trial.journal.read_bytes()
    lines, torn = whole.splitlines(keepends=True), b""
    kinds = {"opened", *_SYNCED, *(_SYNCED_FOR_JOBS if trial.site.has_shared_disk else ())}
    for _ in range(trial.rng.randint(1, 4)):
        if lines and not any(f'"is":"{kind}"'.encode() in lines[-1] for kind in kinds):
            torn = lines.pop() + torn
    if torn:
        kept = len(whole) - len(torn) + trial.rng.randrange(len(torn.splitlines()[0]) or 1)
        trial.journal.write_bytes(whole[:kept].ljust(trial.rng.choice([0, len(whole)]), b"\0"))
        forgotten = {run.decode() for run in re.findall(rb"[0-9a-f]{16}", torn)}
        trial.excuses.append(Excuse(time.time() + 10, None, forgotten.__contains__))
    struck = struck and trial.journal.read_bytes() != whole
    trial.start()
    return struck


def _delay(aim, board, how, part):
    board.part, board.since_s, board.delayed, board.delay = part, int(time.time()), 0, how
    try:
        struck = aim.is_at_work() and _soon(lambda: board.delayed, 5)
        time.sleep(aim.span_s(1, 12) * struck)
    finally:
        board.delay = dials.PROMPT
    return struck


def stall_files(aim):
    """The file server of the results, or that of the hosts, does not answer."""
    trial = aim.trial
    part = b"small/" if "root" in trial.site.keys | trial.way.keys else b"results/"
    board, part = trial.rng.choice([(trial.own_dials, b"results/"), (trial.hosts_dials, part)])
    return _delay(aim, board, dials.STALL, part)


def hide_files(aim):
    """What one side of the shared disk writes, the other does not see yet."""
    unseen = [(dials.HIDE_FROM_RELAY, b"/logs/"), (dials.HIDE_FROM_RELAY, b"/runs/"), (dials.HIDE_FROM_JOBS, b".jsonl")]
    return _delay(aim, aim.trial.hosts_dials, *aim.trial.rng.choice(unseen))


def step_clock(aim):
    """The controller's or the hosts', for good. It counts once the code has read it."""
    rng = aim.trial.rng
    board = rng.choice([aim.trial.own_dials, aim.trial.hosts_dials])
    board.step_s, board.clock_reads = board.step_s + rng.choice([-1, 1]) * rng.choice([90, 3600, 3 * 86400]), 0
    return aim.is_at_work() and _soon(lambda: board.clock_reads, 5)


def kinds_for(site):
    kinds = [kill_controller, kill_relay, kill_agent, kill_worker]
    kinds += [cut_host, lose_host, crash_host] * site.has_hosts + [stop_scheduler] * site.has_scheduler
    kinds += [fill_results_disk, fill_host_disk, tear_journal, stall_files, *[hide_files] * site.has_shared_disk]
    return {kind.__name__.replace("_", "-"): kind for kind in (*kinds, step_clock)}
