"""The kinds of fault. Each gets a start that is at work, with its process, and returns whether it really struck."""

import contextlib
import errno
import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass

from endurance import dials, invariants, processes
from endurance.errors import BrokenError, NoTargetError
from endurance.run_log import Start
from endurance.trial import STUCK_AFTER_S, Excuse, Trial
from endurance.ways import Feature

_LARGEST_DISK_BYTES = 32 << 20
_INTERRUPTED = 130
# These reach the disk before anything is done about them, so no power cut can take them.
_SYNCED = {"opened", "leased", "released", "submitted", "delegated", "handedover", "late"}
_SYNCED_FOR_JOBS = {"ordered"}
# A service that has no controller waits 30 s for one if its run has two hosts, and then gets 10 s to stop.
_SERVICE_ALONE_S = 45
# After a host returns, the controller may take this long to connect to it again.
_RECONNECTING_S = 90


@dataclass(frozen=True)
class Aim:
    """What the next fault is aimed at."""

    trial: Trial
    start: Start
    process: processes.Process  # the start's work, or its server
    host: str  # of that process
    server: processes.Process | None
    table: dict  # the site's processes
    is_brief: bool  # faults that last then take a second

    @property
    def controller(self):
        return self.trial.controllers[self.start.campaign]

    @property
    def has_python(self):
        return not self.trial.way.has(Feature.NO_PYTHON)

    @property
    def has_root(self):
        return "root" in self.trial.site.keys | self.trial.way.keys

    def span_s(self, shortest, longest):
        return 1 if self.is_brief else self.trial.rng.uniform(shortest, longest)

    def is_at_work(self):
        """Whether some run's command is."""
        return processes.lives(self.process.pid) or bool(self.trial.under_way(self.trial.site.processes()))

    def agents(self):
        """The process's worker, its agent, and in a job the job runner. With no Python, only the attempt's script."""
        above = list(processes.ancestors(self.process, self.table))
        if not self.has_python:
            return [process.pid for process in above if process.is_attempt_script][-1:]
        agents = [process for process in above if process.program]
        if len(agents) == 1 and self.trial.site.has_engine:  # the worker descends from the engine
            of_lease = {pid: process for pid, process in self.table.items() if process.program == agents[0].program}
            outside = [process for process in of_lease.values() if "inside" not in process.words]
            agents += [process for process in outside if process.parent not in of_lease][:1]
        return [process.pid for process in agents]

    @contextlib.contextmanager
    def costing(self, host, longer_s=0.0, loses_files=False):
        """A reservation is one job, so a fault on one of its hosts may end the work on all."""
        finished = self.trial.finished()
        yield
        if "nodes" in self.trial.way.keys:
            host = None
        self.trial.excuses.append(Excuse(time.time() + longer_s, host, lambda run: run not in finished, loses_files))


def _require(condition):
    if not condition:
        raise NoTargetError


def _soon(condition, limit_s):
    """Asks seldom, to leave the CPU to the campaigns."""
    deadline = time.monotonic() + limit_s
    pause_s = 0.02
    while not condition():
        if time.monotonic() > deadline:
            return False
        pause_s = min(2 * pause_s, limit_s / 30, 1)
        time.sleep(pause_s)
    return True


# The controller.


def _kill_controller(aim):
    _require(aim.controller.is_running())
    at_work = aim.is_at_work()
    aim.controller.process.kill()
    return aim.controller.process.wait() == -signal.SIGKILL and at_work


def kill_controller(aim):
    """It stays away until no server is left. A job goes on with all its runs first, so there that is done seldom."""
    trial = aim.trial
    struck = _kill_controller(aim)
    if aim.server and not trial.site.has_shared_disk:
        with aim.costing(None) if trial.way.service_has_own_host else contextlib.nullcontext():
            invariants.no_server_is_left(trial, max(trial.way.pause_s) + _SERVICE_ALONE_S)
    elif aim.server and trial.rng.random() < 0.3:
        trial.hurry()
        invariants.no_server_is_left(trial, invariants.LEAVING_S)
    else:
        time.sleep(aim.span_s(0, 4))
    aim.controller.start()
    return struck


def _check_stopped(aim, is_forced):
    """Commands must be gone at once, unless the controller did not wait for them or could not reach their host."""
    trial = aim.trial
    if trial.way.has(Feature.TWO_CAMPAIGNS):
        return
    was_host_away = time.monotonic() - trial.host_returned_at < _RECONNECTING_S
    if aim.controller.holds_lease() and (is_forced or was_host_away):
        return
    invariants.no_command_is_left(trial, invariants.LEAVING_S if is_forced or was_host_away else trial.site.stopping_s)


def _wait_for_stop(process, what):
    try:
        return process.wait(STUCK_AFTER_S)
    except subprocess.TimeoutExpired:
        process.kill()
        raise BrokenError(f"{what} has not ended the campaign in {STUCK_AFTER_S} s") from None


def ctrl_c(aim):
    """Once, or twice in a row. A controller that is still starting has nothing to stop, so it is waited for."""
    controller = aim.controller
    _require(controller.is_running() and not controller.submits and not controller.may_stop)
    _soon(lambda: controller.has_opened_journal() or not controller.is_running(), 60)
    if not controller.is_running() or not aim.is_at_work():
        return False
    is_forced = not aim.is_brief and aim.trial.rng.random() < 0.25
    with aim.costing(None, longer_s=5):
        os.killpg(controller.process.pid, signal.SIGINT)
        if is_forced:
            time.sleep(aim.trial.rng.uniform(0.02, 0.1))
            os.killpg(controller.process.pid, signal.SIGINT)
        status = _wait_for_stop(controller.process, "Ctrl-C")
    if status == controller.file.exit_status:  # it was at its end already
        return False
    if status not in (_INTERRUPTED, -signal.SIGINT):
        raise BrokenError(f"Ctrl-C gave the status {status}")
    _check_stopped(aim, is_forced)
    controller.start()
    return True


def cancel(aim):
    """It is to a submitted campaign what Ctrl-C is to any other."""
    controller = aim.controller
    _require(controller.submits and not controller.is_running())
    struck = aim.is_at_work()
    with aim.costing(None, longer_s=5):
        status = _wait_for_stop(controller.command("cancel"), "`cancel`")
    if status:
        raise BrokenError(f"`cancel` gave the status {status}")
    _check_stopped(aim, is_forced=False)
    controller.start()
    return struck


def tear_journal(aim):
    """A power cut at the controller: up to four records are cut off, or turned into zeros, from mid-line on."""
    trial = aim.trial
    journal = aim.controller.journal
    synced = _SYNCED | _SYNCED_FOR_JOBS if trial.site.has_shared_disk else _SYNCED
    marks = [f'"is":"{kind}"'.encode() for kind in synced]

    def may_be_torn(line):
        return not any(mark in line for mark in marks)

    _require(may_be_torn(journal.read_bytes().splitlines()[-1]))
    struck = _kill_controller(aim)
    whole = journal.read_bytes()
    lines = whole.splitlines(keepends=True)
    torn = b""
    for _ in range(trial.rng.randint(1, 4)):
        if may_be_torn(lines[-1]):
            torn = lines.pop() + torn
    if torn:
        kept = len(whole) - len(torn) + trial.rng.randrange(len(torn.splitlines()[0]) or 1)
        journal.write_bytes(whole[:kept].ljust(trial.rng.choice([0, len(whole)]), b"\0"))
        forgotten = {run.decode() for run in re.findall(rb"[0-9a-f]{16}", torn)}
        excuse = Excuse(time.time() + 10, None, forgotten.__contains__, loses_files=True, loses_records=True)
        trial.excuses.append(excuse)
    struck = struck and journal.read_bytes() != whole
    aim.controller.start()
    return struck


# Processes on the hosts.


def _kill(aim, pids):
    struck = aim.is_at_work() and processes.send(pids, signal.SIGKILL)
    return struck and _soon(lambda: not any(map(processes.lives, pids)), 30)


def kill_relay(aim):
    if aim.has_python:
        relays = [pid for pid, process in aim.table.items() if process.is_relay]
    else:
        shells = {pid: process for pid, process in aim.table.items() if process.is_channel}
        relays = [pid for pid, process in shells.items() if process.parent not in shells]
    _require(relays)
    return _kill(aim, [aim.trial.rng.choice(relays)])


def kill_worker(aim):
    """In a container, the other runs there go too, once the agent has noticed."""
    with aim.costing(aim.host, longer_s=2 if aim.trial.site.has_engine else 0):
        return _kill(aim, aim.agents()[:1])


def kill_agent(aim):
    """Or a job runner. Where no scheduler would have to clear up, the worker may go with it."""
    agents = aim.agents()
    _require(agents[1:])
    choices = [[pid] for pid in agents[1:]]
    if not aim.trial.site.has_shared_disk:
        choices.append(agents)
    with aim.costing(aim.host, longer_s=2):
        return _kill(aim, aim.trial.rng.choice(choices))


def kill_server(aim):
    """The run must then fail, with the cause `service`. A host that fails often is suspected, which repeats runs."""
    _require(aim.server)
    aim.trial.servers_killed += 1
    with aim.costing(aim.host):
        return _kill(aim, [aim.server.pid])


def kill_container(aim):
    with aim.costing(aim.host, longer_s=2):
        struck = aim.is_at_work() and aim.trial.site.kill_containers()
        return struck and _soon(lambda: not processes.lives(aim.process.pid), 30)


# Hosts and schedulers.


@contextlib.contextmanager
def _host_away(aim, is_free=False):
    """On a shared disk, a checkpoint outlasts its host."""
    site = aim.trial.site
    cost = aim.costing(aim.host, site.hindsight_s, loses_files=not site.has_shared_disk)
    with contextlib.nullcontext() if is_free else cost:
        yield
    aim.trial.host_returned_at = time.monotonic()


def cut_host(aim):
    """For less than `lost_after`, which costs nothing unless a scheduler gives the host up."""
    site = aim.trial.site
    with _host_away(aim, is_free=not site.has_shared_disk), site.cut(aim.host) as is_silent:
        struck = is_silent and aim.is_at_work()
        time.sleep(aim.span_s(1, 11))
    return struck


def _stay_away(aim):
    """Until the host's runs are given up, if they are: a job on a shared disk may carry on with no network."""

    def losses():
        return [record for record in aim.trial.losses() if aim.host in record.get("hosts", ())]

    before = losses()
    has_controller = not aim.controller.submits
    _soon(lambda: losses() != before or (has_controller and not aim.controller.is_running()), aim.span_s(50, 60))


def lose_host(aim):
    with _host_away(aim), aim.trial.site.cut(aim.host) as is_silent:
        struck = is_silent and aim.is_at_work()
        _stay_away(aim)
    return struck


def crash_host(aim):
    at_work = aim.is_at_work()
    with _host_away(aim), aim.trial.site.crashed(aim.host, aim.process) as is_dead:
        if aim.trial.rng.random() < 0.25:
            _stay_away(aim)
        else:
            time.sleep(aim.span_s(0, 5))
    if aim.controller.submits:
        aim.trial.site.report_restart(aim.host)
    return is_dead and at_work


def stop_daemon(aim):
    """That of the scheduler, or Docker's."""
    site = aim.trial.site
    daemons = [pid for pid, process in aim.table.items() if process.name in site.daemons]
    try:
        processes.send(daemons, signal.SIGSTOP)
        struck = aim.is_at_work() and not site.daemon_answers()
        time.sleep(aim.span_s(0, 12))
    finally:
        processes.send(daemons, signal.SIGCONT)
    return struck and _soon(site.daemon_answers, 60)


# Disks and clocks.


def _fill(aim, disk, host):
    """As a runaway process would: whatever is freed meanwhile is taken too."""
    struck = False
    until = time.monotonic() + aim.span_s(1, 6)
    with (
        aim.costing(host, longer_s=5, loses_files=True),
        contextlib.suppress(FileNotFoundError, ProcessLookupError),  # the process that led to the disk has ended
        open(os.open(disk, os.O_TMPFILE | os.O_WRONLY), "wb", buffering=0) as filler,
    ):
        size = os.fstatvfs(filler.fileno())
        assert size.f_blocks * size.f_frsize <= _LARGEST_DISK_BYTES, f"{disk} is not a disk for filling"
        for controller in aim.trial.controllers.values():
            controller.may_stop = controller.may_stop or controller.is_running()
        while time.monotonic() < until:
            try:
                filler.write(bytes(1 << 20))
            except OSError as error:
                struck = struck or (error.errno == errno.ENOSPC and aim.is_at_work())
                time.sleep(0.1)
    aim.trial.disk_freed_at.append(time.time())
    return struck


def fill_results_disk(aim):
    """The controller then stops, and cancels all that is under way."""
    _require(aim.controller.is_running())
    return _fill(aim, aim.trial.bench.results.parent, None)


def fill_host_disk(aim):
    site = aim.trial.site
    _require(aim.has_root)
    return _fill(aim, site.disk_of(aim.process), None if site.has_shared_disk else aim.host)


def _delay(aim, board, how, part):
    board.part = part
    board.since_s = int(time.time())
    board.delayed = 0
    board.delay = how
    try:
        struck = aim.is_at_work() and _soon(lambda: board.delayed, _time_to_be_met_s(aim))
        if struck:
            time.sleep(aim.span_s(1, 12))
    finally:
        board.delay = dials.PROMPT
    return struck


def _time_to_be_met_s(aim):
    """benchyard opens files and reads the clock mostly when a run ends."""
    return min(max(aim.trial.way.pause_s) + 2, 12)


def _choose_dials(aim):
    """The controller's or the hosts', of those that have a Python running."""
    choices = []
    if aim.controller.is_running():
        choices.append(aim.trial.own_dials)
    if aim.has_python:
        choices.append(aim.trial.hosts_dials)
    _require(choices)
    return aim.trial.rng.choice(choices)


def stall_files(aim):
    """The file server of the results, or that of the hosts, does not answer."""
    board = _choose_dials(aim)
    is_in_root = board is aim.trial.hosts_dials and aim.has_root
    return _delay(aim, board, dials.STALL, b"small/" if is_in_root else b"results/")


def hide_files(aim):
    """What one side of the shared disk writes, the other does not see yet."""
    unseen = [(dials.HIDE_FROM_JOBS, b".jsonl")]
    if aim.controller.is_running():
        unseen += [(dials.HIDE_FROM_RELAY, b"/logs/"), (dials.HIDE_FROM_RELAY, b"/runs/")]
    return _delay(aim, aim.trial.hosts_dials, *aim.trial.rng.choice(unseen))


def step_clock(aim):
    """The controller's or the hosts', for good. It counts once the code has read it."""
    rng = aim.trial.rng
    board = _choose_dials(aim)
    board.step_s += rng.choice([-1, 1]) * rng.choice([90, 3600, 3 * 86400])
    board.clock_reads = 0
    if board.step_s < 0:  # a program that was installed lately now seems newer than the results, and `run` would ask
        for controller in aim.trial.controllers.values():
            controller.reuses = True
    return aim.is_at_work() and _soon(lambda: board.clock_reads, _time_to_be_met_s(aim))


def kinds_for(site):
    """By the names that the table of counts has."""
    kinds = [kill_controller, ctrl_c, tear_journal, kill_relay, kill_agent, kill_worker, kill_server]
    kinds += [fill_results_disk, fill_host_disk, stall_files, step_clock]
    if site.has_hosts:
        kinds += [cut_host, lose_host, crash_host]
    if site.daemons:
        kinds.append(stop_daemon)
    if site.has_shared_disk:
        kinds += [hide_files, cancel]
    if site.has_engine:
        kinds.append(kill_container)
    return {kind.__name__.replace("_", "-"): kind for kind in kinds}
