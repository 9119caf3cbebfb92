"""The jobs: when they start, and how they end."""

import contextlib
import os
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import processes
import reports

SETTINGS = {
    "hosts": {"node1": 4, "node2": 4},
    "memory_mb": 16384,
    "gpus": 0,
    "queues": {"normal": {}, "short": {"minutes": 10, "exclusive": False}},
    "licences": {},
    "max_array": 1000,
    "unit": "MB",
    "reserve_per_task": False,
    "direct": False,
    "hms": False,
    "consistent_exit_code": False,
    "minute_s": 60,
    "terminate_interval_s": 0.2,
    "clean_period_s": 3600,
    "retry_s": 0.05,
    "paused": False,
    "hosts_closed": False,
    "closed": [],
    "down": False,
    "noise": "",
    "pending_cap": None,
    "passes_environment": True,
    "missing_directory": False,
    "exit_if_no_directory": False,
    "reports": "whole",
}
OVER = ("DONE", "EXIT")


class Job:
    """A plain job or an array's element. `order` has what bsub was told."""

    def __init__(self, order, index):
        self.order, self.index = order, index
        suffix = f"[{index}]" if index else ""
        self.id, self.name = f"{order.number}{suffix}", f"{order.name}{suffix}"
        self.events, self.starts, self.forgotten, self.purged = [], 0, False, False
        self.note(f"Submitted from host <login>, to Queue <{order.queue}>, CWD <{order.cwd}>")
        self.queue()

    def queue(self):
        self.stat, self.reason = "PSUSP" if self.order.held else "PEND", "New job is waiting for scheduling"
        self.hosts, self.supervisor, self.alarms, self.term, self.code = {}, None, [], "", None
        self.started = self.ended = None
        self.cpu_s = self.memory_kb = 0
        self.again = False

    def note(self, event):
        self.events.append((time.time(), event))

    @property
    def run_s(self):
        return (self.ended or time.time()) - self.started if self.started else 0


class Cluster:
    def __init__(self, folder):
        self.folder, self.settings = Path(folder), SimpleNamespace(**SETTINGS)
        self.jobs, self.waiting, self.placed, self.pipes = {}, [], [], {}
        self.dead, self.withheld, self.submission_faults, self.last_number = set(), [], [], 100

    def add(self, order):
        self.last_number += 1
        order = SimpleNamespace(**vars(order), number=self.last_number, submitted=time.time())
        jobs = [Job(order, index) for index in order.indices]
        self.jobs |= {job.id: job for job in jobs}
        self.waiting += jobs
        return order.number

    def remembered(self):
        oldest = time.time() - self.settings.clean_period_s
        return [job for job in self.jobs.values() if not (job.forgotten or (job.stat in OVER and job.ended < oldest))]

    def mark(self, host):
        return f"{host} {self.folder}"

    def bare_environment(self, host):
        kept = {name: os.environ[name] for name in ("PATH", "HOME", "USER", "BENCH_TEST") if name in os.environ}
        return {**kept, "FAKE_LSF": str(self.folder), "FAKE_LSF_HOST": self.mark(host)}

    def dispatch(self):
        if self.settings.paused or self.settings.down:
            return
        refused = {}
        for job in [job for job in self.waiting if job.stat == "PEND"]:
            place = refused.get(job.order.number) or self._place(job.order)
            if isinstance(place, str):
                job.reason = refused[job.order.number] = place
            else:
                self._start(job, place)

    def _place(self, order):
        """Slots by host, or the reason to wait."""
        settings = self.settings
        if order.after and any(job.order.number in order.after for job in (*self.placed, *self.waiting)):
            return "Job dependency condition not satisfied"
        if order.throttle and sum(job.order is order for job in self.placed) >= order.throttle:
            return "The job array has reached its running element limit"
        for name, count in order.licences.items():
            if count + sum(job.order.licences.get(name, 0) for job in self.placed) > settings.licences.get(name, 0):
                return f"Job's requirements for reserving resource ({name}) not satisfied"
        if order.ptile > order.most or (order.ptile and order.least > order.ptile * len(settings.hosts)):
            return "Not enough hosts to meet the job's spanning requirement"
        least_here = order.least if order.one_host else order.ptile or 1
        if (
            settings.hosts_closed
            or least_here > max(settings.hosts.values())
            or self._memory_mb(order, least_here) > settings.memory_mb
            or order.gpus > settings.gpus
        ):
            return "There are no suitable hosts for the job"
        place, reasons = {}, Counter()
        for host, slots in settings.hosts.items():
            if order.asked_hosts and host not in order.asked_hosts:
                continue
            here, wanted = [job for job in self.placed if host in job.hosts], order.most - sum(place.values())
            taken = min(slots - sum(job.hosts[host] for job in here), order.ptile or wanted, wanted)
            memory_mb = self._memory_mb(order, taken) + sum(self._memory_mb(job.order, job.hosts[host]) for job in here)
            if host in self.dead:
                reasons["Unable to reach slave batch server"] += 1
            elif host in settings.closed:
                reasons["Closed by LSF administrator"] += 1
            elif any(job.order.exclusive for job in here):
                reasons["An exclusive job has reserved the host"] += 1
            elif order.exclusive and here:
                reasons["Job's requirement for exclusive execution not satisfied"] += 1
            elif taken < min(least_here, wanted):
                reasons["Not enough job slot(s)"] += 1
            elif memory_mb > settings.memory_mb:
                reasons["Job's requirements for reserving resource (mem) not satisfied"] += 1
            elif order.gpus + sum(job.order.gpus for job in here) > settings.gpus:
                reasons["Job's requirements for reserving resource (ngpus_physical) not satisfied"] += 1
            else:
                place[host] = taken
                if order.one_host or taken == wanted:
                    break
        if sum(place.values()) >= order.least:
            return place
        counted = (f"{reason}: {count} host{'s' * (count > 1)}" for reason, count in reasons.items())
        return "; ".join(counted) or "Not enough job slot(s)"

    def _memory_mb(self, order, slots):
        per_task = order.memory_per == "task" or (not order.memory_per and self.settings.reserve_per_task)
        return order.memory_mb * (slots if per_task else 1)

    def _start(self, job, hosts):
        order, settings = job.order, self.settings
        self.waiting.remove(job)
        self.placed.append(job)
        job.stat, job.hosts, job.started, job.starts = "RUN", hosts, time.time(), job.starts + 1
        where = " ".join(f"<{place}>" for place in reports.places(job))
        job.note(f"Dispatched {sum(hosts.values())} Task(s) on Host(s) {where}, Effective RES_REQ <{order.resources}>")
        lost = settings.missing_directory or not os.path.isdir(order.cwd)
        job.cwd, job.direct = tempfile.gettempdir() if lost else order.cwd, settings.direct
        job.output, job.errors = (None if lost else self._path(job, path) for path in (order.output, order.errors))
        job.buffer = self.folder / f"{job.id}.buffer"
        # With a missing mount the command is out of reach too, which cannot be arranged on one machine.
        command = "exit 127" if settings.missing_directory else order.command
        if lost and settings.exit_if_no_directory:
            command, job.term = "exit 2", "TERM_CWD_NOTEXIST"
        output = job.output if job.direct and job.output else job.buffer
        job.supervisor, pipe = processes.start(command, self._environment(job), job.cwd, output, job.errors or output)
        self.pipes[pipe] = job
        if order.minutes:
            limit = time.monotonic() + order.minutes * settings.minute_s
            job.alarms = [(limit, signal.SIGUSR2), (limit + 10 * settings.minute_s, signal.SIGKILL)]

    def _path(self, job, pattern):
        """None where the output would be lost."""
        if not pattern:
            return None
        path = Path(job.cwd, pattern.replace("%J", str(job.order.number)).replace("%I", str(job.index)))
        if not path.parent.is_dir():
            return None
        if job.order.overwrites:
            path.unlink(missing_ok=True)
        return path

    def _environment(self, job):
        order, first = job.order, next(iter(job.hosts))
        return {
            **self.bare_environment(first),
            **order.env,
            "FAKE_LSF_HOST": self.mark(first),
            "PWD": job.cwd,
            "LSB_JOBID": str(order.number),
            "LSB_JOBINDEX": str(job.index),
            **({"LSB_JOBINDEX_END": str(order.indices[-1])} if job.index else {}),
            "LSB_JOBNAME": job.name,
            "LSB_QUEUE": order.queue,
            "LSB_HOSTS": " ".join(host for host, slots in job.hosts.items() for _ in range(slots)),
            "LSB_MCPU_HOSTS": "".join(f"{host} {slots} " for host, slots in job.hosts.items()),
            "LSB_DJOB_NUMPROC": str(sum(job.hosts.values())),
            **({"LSB_OUTPUTFILE": str(job.output)} if job.output else {}),
            **({"LSB_ERRORFILE": str(job.errors)} if job.errors else {}),
            **({"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(order.gpus)))} if order.gpus else {}),
            "LS_SUBCWD": order.cwd,
        }

    def ring(self):
        """Send the signals that are due, and return the seconds until the next."""
        now, due = time.monotonic(), {}
        for job in self.pipes.values():
            if job.alarms and job.alarms[0][0] <= now:
                _, number = job.alarms.pop(0)
                due.setdefault(number, []).append(job.supervisor)
                job.term = job.term or "TERM_RUNLIMIT"
                if number == signal.SIGKILL:
                    job.alarms = [(now + 0.05, number)]  # The supervisor may not have started the job yet.
        for number, supervisors in due.items():
            processes.send(processes.below(supervisors), number)
        return min((max(0, job.alarms[0][0] - now) for job in self.pipes.values() if job.alarms), default=None)

    def reap(self, pipe):
        job = self.pipes.pop(pipe)
        code, cpu_s, memory_kb = os.read(pipe, 200).split() or (127, 0, 0)
        os.close(pipe)
        os.waitpid(job.supervisor, 0)
        job.supervisor = None
        if job.stat in ("UNKWN", "ZOMBI", *OVER):
            return
        job.code, job.cpu_s, job.memory_kb = int(code), float(cpu_s), int(memory_kb)
        self._report(job)
        self.finish(job)

    def _report(self, job):
        if job.output:
            report = os.fsencode(reports.report(job, self.settings.unit, job.direct))
            printed = job.buffer.read_bytes() if job.buffer.exists() else b""
            postscript = f"\n\nPS:\n\nRead file <{job.errors}> for stderr output of this job.\n\n" * bool(job.errors)
            text, mode = report + printed + os.fsencode(postscript), self.settings.reports
            cut = {"whole": len(text), "half": report.rindex(b"Resource usage"), "late": 0}[mode]
            _append(job.output, text[:cut])
            self.withheld += [(job.output, text[cut:])] * (mode != "whole")
        job.buffer.unlink(missing_ok=True)

    def finish(self, job):
        (self.placed if job.hosts else self.waiting).remove(job)
        job.stat, job.ended = "DONE" if job.code == 0 and not job.term else "EXIT", time.time()
        for event in reports.last_events(job):
            job.note(event)
        if job.again:
            job.note("Pending: Job has been requeued")
            job.queue()
            self.waiting.append(job)

    def kill(self, job, term, at_once=False):
        if job.stat in ("UNKWN", "ZOMBI"):
            job.stat, job.term = "ZOMBI", "TERM_ZOMBIE"
        elif not job.supervisor:
            job.term = term
            self.finish(job)
        elif at_once or job.term in ("", "TERM_RUNLIMIT"):
            job.term, now, interval_s = job.term or term, time.monotonic(), self.settings.terminate_interval_s
            gentle = [] if at_once or sum(job.hosts.values()) > 1 else [signal.SIGINT, signal.SIGTERM]
            job.alarms = [(now + at * interval_s, number) for at, number in enumerate([*gentle, signal.SIGKILL])]

    def crash(self, host):
        self.dead.add(host)
        jobs = [job for job in self.placed if next(iter(job.hosts)) == host and job.supervisor]
        for job in jobs:
            job.stat, job.alarms = "UNKWN", [(0, signal.SIGKILL)]
        self._kill_all([job.supervisor for job in jobs], [host])

    def revive(self, host):
        self.dead.discard(host)
        for job in [job for job in self.placed if next(iter(job.hosts)) == host and job.stat in ("UNKWN", "ZOMBI")]:
            job.term = "TERM_ZOMBIE"
            self.finish(job)

    def _kill_all(self, supervisors, hosts):
        pids = processes.below(supervisors) + processes.marked(map(self.mark, hosts))
        # Stopped first, so that none can record the death of another.
        processes.send(pids, signal.SIGSTOP)
        processes.send(pids, signal.SIGKILL)

    def write_reports(self):
        self.settings.reports = "whole"
        while self.withheld:
            _append(*self.withheld.pop(0))

    def stop(self):
        supervisors = {job.supervisor for job in self.pipes.values()}
        while True:
            self._kill_all(supervisors, [*self.settings.hosts, "login"])
            if not (
                supervisors := {supervisor for supervisor in supervisors if not os.waitpid(supervisor, os.WNOHANG)[0]}
            ):
                return
            time.sleep(0.005)


def _append(path, data):
    if data:
        with contextlib.suppress(OSError), open(path, "ab") as file:
            file.write(data)
