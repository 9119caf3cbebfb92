"""What a batch job runs: it starts an agent on each of the job's hosts, and feeds them orders from its queue.

It needs no controller. Its log ends with `left`, which says why, unless it was killed outright.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import sys
import time
from typing import TYPE_CHECKING, Iterator

from ..protocol import folders, layout, wire
from ..protocol.order_queue import QueueReader
from ..rules.failures import TEARDOWN_LIMIT_S
from ..rules.in_job import JOB_VARIABLE
from . import job_hosts
from .job_hosts import JobHost
from .job_signals import JobSignals
from .log_writer import JobLogWriter
from .order_taker import OrderTaker, Standstill
from .standing_reader import StandingReader

if TYPE_CHECKING:
    from ..protocol.events import BarrierEvent, EndedEvent, LeaveReason, LeftEvent, ServiceEvent
    from ..protocol.job_config import ConfigureOrder, Control, JobConfig, PipeEvent
    from ..protocol.standing import StandbyTerms

# While something is awaited from the disk, the pause grows with the time since anything last happened.
_SHORTEST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 1.0
_LONG_GAP_S = 2 * _LONGEST_PAUSE_S
# The control log is read less often as the job ages, so that a thousand long jobs do not weigh on the file server.
_SHORTEST_CONTROL_POLL_S = 0.1
_LONGEST_CONTROL_POLL_S = 5.0
_SECRETS_POLL_S = 0.5


class JobRunner:
    """Keeps a job's agents, follows the controller's and the scheduler's orders, and decides when to leave."""

    def __init__(
        self, config_file: str, job: str, host_names: list[str], cpus: int | None, standby_file: str | None = None
    ) -> None:
        """`job`, `host_names` and `cpus` are what the scheduler says of the job.

        A job that was queued ahead has a `standby_file`, which lies beside `config_file`.
        """
        with open(config_file, "rb") as file:
            self._config: JobConfig = json.load(file)
        queue_folder = os.path.dirname(config_file)
        log_name = f"{os.path.basename(queue_folder)}.{os.urandom(6).hex()}"
        self._lease = os.path.dirname(os.path.dirname(queue_folder))
        self._job = job
        self._host_names = host_names
        self._cpus = self._config["cpus"] or cpus
        self._secrets = {name: os.environ[name] for name in self._config["secrets"] if name in os.environ}
        self._hosts: list[JobHost] = []  # those that have not been lost
        self._log = JobLogWriter(os.path.join(self._lease, layout.LOGS, log_name), self._config["lost_after_s"])
        self._queue = QueueReader(queue_folder, log_name)
        standby: StandbyTerms | None = None
        if standby_file:
            with open(os.path.join(queue_folder, standby_file), "rb") as file:
                standby = json.load(file)
        self._standing = StandingReader(queue_folder, self._config, standby, owner=f"{log_name} {job}")
        self._order_taker = OrderTaker(self._config, host_names, self._queue, self._standing, self._log)
        self._control_log = wire.Tail(os.path.join(self._lease, layout.CONTROL_LOG), shared=True)
        self._signals = JobSignals(self._log.interrupt)
        self._left: LeftEvent | None = None  # set once no more orders will be taken
        self._has_cancelled_all = False
        self._started_at = time.monotonic()
        self._woke_at = self._started_at
        self._read_control_at = 0.0

    def serve(self) -> int:
        """Returns the job's exit code."""
        self._log.add({"is": "hello", "job": self._job, "hosts": self._host_names, "time": time.time()})
        self._log.write()
        try:
            self._hosts = job_hosts.start_agents(self._host_names, self._config, self._lease)
            self._signals.catch()  # only now, so that the agent which was forked does not inherit the handlers
            self._read_control_log()
            if not self._left:
                self._standing.note_losses()
            if not self._left and not self._secrets.keys() >= set(self._config["secrets"]):
                self._wait_for_secrets()
            while self._order_taker.attempts or not self._left:
                self._step()
        except OSError as error:
            self._take_no_more("fault", folders.describe_error(error))
        return self._leave()

    def _wait_for_secrets(self) -> None:
        """Where a scheduler passes no environment on, the controller brings them to a pipe on this host."""
        import tempfile

        with tempfile.TemporaryDirectory(prefix="benchyard-") as private_folder:
            pipe = os.path.join(private_folder, "secrets")
            os.mkfifo(pipe, 0o600)
            channel: wire.Channel[dict[str, str], dict[str, str]] = wire.Channel(os.open(pipe, os.O_RDWR))
            self._log.add({"is": "locked", "detail": pipe, "hosts": [job_hosts.own_host(self._host_names)]})
            deadline = time.monotonic() + self._config["lost_after_s"]
            while not self._left:
                self._log.write()
                readable, _, _ = select.select([channel.reader], [], [], _SECRETS_POLL_S)
                received = channel.receive() if readable else None
                if received:
                    self._secrets = received[0]
                    break
                self._read_control_log()
                if self._signals.ending or time.monotonic() > deadline:
                    self._take_no_more(
                        "signal" if self._signals.ending else "fault", "the secrets did not reach the job"
                    )
            channel.close()

    def _step(self) -> None:
        readable = self._wait()
        self._allow_for_gap()
        if self._signals.wakeup in readable:
            self._signals.clear_wakeup()
        for host in list(self._hosts):
            if host.channel.reader in readable:
                self._read_host(host)
        if self._signals.ending:
            self._stop("signal", f"the job got {signal.Signals(self._signals.ending).name}")
        now = time.monotonic()
        control_poll_s = min(_LONGEST_CONTROL_POLL_S, _SHORTEST_CONTROL_POLL_S + (now - self._started_at) / 60)
        if now - self._read_control_at > control_poll_s:
            self._read_control_log()
            self._drop_silent_hosts()
        if not self._left and all(host.is_configured for host in self._hosts):
            self._take_orders()
        self._log.write_if_due()
        self._order_taker.move_bookmark_if_due()

    def _wait(self) -> set[int]:
        """Wait for a host or a signal, or until the disk is to be looked at. Returns the readable descriptors."""
        pause_s = _LONGEST_PAUSE_S
        if self._log.has_pending or (not self._left and not self._queue.peek()):
            quiet_s = time.monotonic() - self._order_taker.active_at
            pause_s = min(pause_s, _SHORTEST_PAUSE_S + quiet_s / 10)
        poller = select.poll()
        poller.register(self._signals.wakeup, select.POLLIN)
        for host in self._hosts:
            poller.register(host.channel.reader, select.POLLIN)
        return {descriptor for descriptor, _ in poller.poll(1000 * pause_s)}

    def _allow_for_gap(self) -> None:
        """While we were suspended, or waited for the file server, we could not have heard from the hosts."""
        now = time.monotonic()
        gap_s = now - self._woke_at
        self._woke_at = now
        was_resumed = self._signals.take_resumed()
        if was_resumed or gap_s > _LONG_GAP_S:
            for host in self._hosts:
                host.heard_at = now
        if was_resumed and gap_s > _LONG_GAP_S:
            for run_id, n in self._order_taker.attempts:
                self._log.add({"is": "paused", "id": run_id, "n": n, "time": gap_s})

    def _take_orders(self) -> None:
        standstill = self._order_taker.take_orders(self._hosts)
        if standstill is Standstill.TOOK_ITS_ONE:
            self._take_no_more("done")
        elif standstill is Standstill.LACKS_LOST_HOSTS:
            self._take_no_more("fault", "it has lost hosts that the next run needs")
        elif standstill is Standstill.NO_ORDERS and not self._order_taker.attempts and not self._log.holds_ends:
            if self._queue.has_skipped:
                self._take_no_more("time")
            elif time.monotonic() - self._order_taker.active_at >= self._order_taker.idle_s:
                self._take_no_more("idle")

    # The hosts

    def _read_host(self, host: JobHost) -> None:
        events = host.channel.receive()
        host.heard_at = time.monotonic()
        if events is None:
            self._drop_host(host, "was lost" if host.is_configured else "did not start")
            return
        for event in events:
            if "is" in event:  # else it is a line that a start-up file printed
                self._on_host_event(host, event)

    def _on_host_event(self, host: JobHost, event: PipeEvent) -> None:
        if event["is"] == "ended" or event["is"] == "ready" or event["is"] == "ran" or event["is"] == "service":
            self._on_attempt_event(host, event)
        elif event["is"] == "listening":
            host.channel.send(self._configure_order(host))
        elif event["is"] == "configured":
            host.on_configured(event, self._config["gpu_count"])
            self._log.add({"is": "host", "hosts": [host.name], "facts": event["facts"]})
            self._order_taker.on_host_ready()

    def _on_attempt_event(self, host: JobHost, event: ServiceEvent | BarrierEvent | EndedEvent) -> None:
        if "full" in self._order_taker.on_event(host, event):
            self._take_no_more("fault", "the disk is full")

    def _configure_order(self, host: JobHost) -> ConfigureOrder:
        config = self._config
        variables = config["variables"]
        if "launcher" in config:  # a job that ran already may be reached by plain ssh, which leads outside it
            variables = {**variables, JOB_VARIABLE: self._job}
        return {
            "do": "configure",
            "host": host.name,
            "root": config["root"],
            "slots": config["slots"],
            "cpus": self._cpus,
            "whole": config["whole"],
            "gpus": config["gpus"],
            "memory_bytes": config["memory_bytes"],
            "variables": variables,
            "gpu_count_variable": config["gpu_count_variable"],
            "secrets": self._secrets,
        }

    def _drop_silent_hosts(self) -> None:
        for host in list(self._hosts):
            if time.monotonic() - host.heard_at > self._config["lost_after_s"]:
                self._drop_host(host, "has stopped answering")

    def _drop_host(self, host: JobHost, what_happened: str) -> None:
        """A reservation goes on with its other hosts."""
        self._hosts.remove(host)
        detail = f"the agent on {host.name} {what_happened}"
        if not self._config["reserved"] or not self._hosts:
            self._log.interrupt()
            self._take_no_more("fault", detail)
        for (run_id, n), attempt in list(self._order_taker.attempts.items()):
            if host in attempt.hosts:
                self._on_attempt_event(host, {"is": "ended", "id": run_id, "n": n, "cause": "lost", "detail": detail})
        self._log.add({"is": "missing", "detail": detail, "hosts": [host.name]})
        host.stop(limit_s=0)

    # The controller

    def _read_control_log(self) -> None:
        self._read_control_at = time.monotonic()
        if not os.path.isdir(self._lease):
            self._stop("stop")
        controls: Iterator[Control] = self._control_log.messages()
        for control in controls:
            self._on_control(control)

    def _on_control(self, control: Control) -> None:
        if control["do"] == "stop":
            self._stop("stop")
        elif control["do"] == "cancel":
            if attempt := self._order_taker.attempts.get((control["id"], control["n"])):
                attempt.cancel()
        elif control["do"] == "leave" and self._job in control["jobs"]:
            self._take_no_more("idle")
        elif control["do"] == "standing":
            self._standing.reload()
        elif control["do"] == "pace":
            self._order_taker.pacing.learn(control["kind"], control["took_s"])
        elif control["do"] == "deadline" and control["job"] == self._job:
            self._order_taker.pacing.deadline = control["time"]

    # Leaving

    def _take_no_more(self, cause: LeaveReason, detail: str | None = None) -> None:
        """The first cause stands, but any says more than `done`."""
        if not self._left or self._left["cause"] == "done":
            self._left = {"is": "left", "cause": cause, "detail": detail}

    def _stop(self, cause: LeaveReason, detail: str | None = None) -> None:
        """Also cancel what runs."""
        self._take_no_more(cause, detail)
        if not self._has_cancelled_all:
            self._has_cancelled_all = True
            for attempt in self._order_taker.attempts.values():
                attempt.cancel()

    def _leave(self) -> int:
        assert self._left
        for host in self._hosts:
            host.channel.send({"do": "leave"})
        with contextlib.suppress(OSError):
            self._log.drain()
        for host in self._hosts:
            host.stop(TEARDOWN_LIMIT_S)
        self._left["time"] = time.time()
        with contextlib.suppress(OSError):
            self._log.add(self._left)
            self._log.write()
        if self._signals.ending:
            return 128 + self._signals.ending
        if self._config["keep"] and self._left["cause"] in ("idle", "stop"):
            os.chdir("/")
            os.execvp("sleep", ["sleep", "2147483647"])  # holds the hosts until the scheduler ends the job
        return 1 if self._left["cause"] == "fault" else 0


def main(config_file: str) -> None:
    job, hosts, cpus, *standby_file = sys.argv[3:]
    host_names = list(dict.fromkeys(hosts.split())) or [socket.gethostname()]
    try:
        runner = JobRunner(config_file, job, host_names, int(cpus) if cpus.isdigit() else None, *standby_file)
        code = runner.serve()
    except (OSError, ValueError) as error:
        problem = "the disk is full" if getattr(error, "errno", None) in folders.FULL else "cannot work in"
        sys.exit(f"benchyard: {problem} {os.path.dirname(config_file)}: {error}")
    os._exit(code)  # all is written, and Python would take as long to shut down as a quick run takes
