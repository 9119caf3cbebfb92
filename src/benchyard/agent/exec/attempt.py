"""One attempt's part on one host: setup, the measured command, teardown, and the event that tells how it went."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import time
from typing import TYPE_CHECKING, Collection, Literal, Mapping, Sequence

from ..files import full_disk, secrets
from ..protocol import folders
from ..rules import placeholders, ranks
from ..rules.failures import Failure, cancellation, describe_exit
from ..rules.quoting import fill
from ..system import cores, leftovers, processes
from ..system.disturbances import Disturbances
from ..system.oom import OomWatch
from . import job_variables, mpi
from .attempt_folder import AttemptFolder
from .monitor_client import MonitorClient
from .steps import Steps, StepSettings, with_last_line
from .supervisor import Exit, Supervisor, together

if TYPE_CHECKING:
    from ..protocol.events import EndedEvent
    from ..protocol.worker_messages import ServiceHere, WorkerOrder
    from .tree_copies import TreeCopies

_MPI_GRACE_S = 1.0
_DISK_PROBE_AFTER_S = 1.0  # a quota shows only in a trial write, which a quicker run that passed does not pay for
_MPI_OUTPUT_BYTES = 1 << 20  # how much of the end of a log is searched for the rank that failed


class Attempts:
    """Carries out the `run` orders of one worker, and holds what they share."""

    def __init__(self, supervisor: Supervisor, lease: str) -> None:
        self.supervisor = supervisor
        self.lease = lease
        self.folders = folders.Folders(os.path.join(lease, f"spare-{os.urandom(4).hex()}"))
        self.oom = OomWatch()
        self.disk = full_disk.DiskWatch()
        self.disturbances = Disturbances()

    def carry_out(self, order: WorkerOrder, base: Mapping[str, str]) -> EndedEvent:
        """Make the attempt, starting from the environment `base`. The event has no `cause` if nothing went wrong."""
        return _AttemptOnHost(self, order).carry_out(base)


def _tree_copies(order: WorkerOrder) -> TreeCopies:
    from .tree_copies import TreeCopies  # late, so that other campaigns' workers start sooner

    return TreeCopies(order)


def _check_scripts(order: WorkerOrder, steps: Steps) -> bool:
    from .script_check import check_scripts  # late, for the same reason

    return check_scripts(order, steps.settings.workdir, steps.environment)


class _AttemptOnHost:
    """One attempt, from its order to its event."""

    def __init__(self, worker: Attempts, order: WorkerOrder) -> None:
        self._worker = worker
        self._supervisor = worker.supervisor
        self._order = order
        self._host_count = len(placeholders.run_hosts(order))
        self._is_multi_node = placeholders.is_multi_node(order)
        self._uses_mpi = isinstance(order.get("launch"), dict)
        self._ranks = ranks.here(order)
        self._secrets = secrets.of_order(order)
        self._folder = AttemptFolder(order, self._ranks, self._secrets, worker.folders)
        self._monitors = MonitorClient(self._supervisor, order) if "monitors" in order or "tune" in order else None
        self._event: EndedEvent = {"is": "ended", "id": order["id"], "n": order["n"], "started": time.time()}

    def carry_out(self, base: Mapping[str, str]) -> EndedEvent:
        order = self._order
        event = self._event
        steps = None
        try:
            self._folder.make()
            steps = self._prepare(base)
            self._run_step(steps, "setup")
            self._run_command(steps)
        except (Failure, OSError, ValueError) as error:
            self._note_failure(error)
        if self._is_multi_node:
            self._wait_for_other_hosts()
        if "service_here" in order:
            self._check_service(order["service_here"])
        if self._monitors:
            self._monitors.finish(event, self._worker.lease, self._folder.host_log(folders.SAMPLES))
        try:
            if steps:
                self._run_step(steps, "teardown")
        except (Failure, OSError, ValueError) as error:
            self._note_failure(error)
        if "setup" in order or "teardown" in order or "cause" in event:  # or the command's end has left nothing
            self._supervisor.end_all()
        self._supervisor.exits.clear()
        self._seal_output()
        if "trees" in order:
            _tree_copies(order).remove()
        self._folder.close(event)
        event["ended"] = time.time()
        return event

    # Before the command

    def _prepare(self, base: Mapping[str, str]) -> Steps:
        order = self._order
        self._event["command"] = placeholders.fill_command(order["run"], order["names"])
        if "image" in order:
            self._event["image"] = order["image"]
        if "unprepared" in order:
            self._folder.add_to_setup_log(order["unprepared"]["log"])
            raise Failure(order["unprepared"]["cause"], order["unprepared"]["detail"])
        if order.get("preparation_log"):
            self._folder.add_to_setup_log(order["preparation_log"])
        self._folder.fill()
        if "trees" in order:
            _tree_copies(order).make()
        pinned = order.get("cores", [])
        if pinned and not cores.allowed().issuperset(pinned):
            pinned = []  # a container that was given CPUs of its own keeps them
        extra = self._variables(base, is_pinned=bool(pinned))
        settings = StepSettings(
            workdir=self._workdir(),
            base=base,
            extra=extra,
            secrets=self._secrets,
            shell=order.get("shell"),
            timeout_s=order.get("timeout"),
            limits=order.get("limits", ()),
            cores=pinned,
        )
        return Steps(self._supervisor, settings)

    def _variables(self, base: Mapping[str, str], is_pinned: bool) -> dict[str, str]:
        """What the steps have in addition to `base`. Those that the campaign has set are recorded in the event."""
        order = self._order
        extra = ranks.rendezvous(order)
        for name, text in order.get("env", {}).items():
            extra[name] = fill(text, order["names"])
        extra.update(order["devices"])
        if extra or order.get("activated"):
            self._event["env"] = {**extra, **order.get("activated", {})}
        if is_pinned:
            for name in mpi.BINDING_VARIABLES:
                if name not in base:
                    extra.setdefault(name, "none")
        extra.update(order["secrets"])
        extra.update(order.get("service_variables", {}))
        extra[placeholders.RUN_DIR_VARIABLE] = self._folder.path
        if order.get("job_part"):
            extra.update(job_variables.variables(order, {**base, **extra}))
        return extra

    def _workdir(self) -> str:
        order = self._order
        if "workdir" not in order:
            return order["base"]
        workdir = os.path.join(order["base"], os.path.expanduser(fill(order["workdir"], order["names"])))
        if not os.path.isdir(workdir):
            advice = ". List it under `inputs`, or make it in `host_setup`" if order.get("staged") else ""
            raise Failure("setup", f"the workdir {workdir} does not exist{advice}")
        return workdir

    def _run_step(self, steps: Steps, name: Literal["setup", "teardown"]) -> None:
        if name in self._order:
            command = placeholders.fill_command(self._order[name], self._order["names"])
            steps.run_untimed(name, command, self._folder.host_log(f"{name}.log"))

    def _barrier(self, reached: Literal["ready", "ran"], awaited: Literal["go", "finish"], failed: bool) -> None:
        """Say how far we are. Unless we have failed, wait for the order which says that all hosts are as far."""
        supervisor = self._supervisor
        supervisor.channel.send({"is": reached, "id": self._order["id"], "n": self._order["n"], "failed": failed})
        if failed:
            return
        while not supervisor.cancelled and not any(message["do"] == awaited for message in supervisor.inbox):
            supervisor.pause(None)

    # The command

    def _run_command(self, steps: Steps) -> None:
        supervisor = self._supervisor
        argv = self._command_argv(steps)
        is_script_missing = "unread_scripts" in self._order and not _check_scripts(self._order, steps)
        background = supervisor.background() if "setup" in self._order else ()
        shells = supervisor.get_ready(steps.settings.base, len(self._ranks))
        if self._monitors:
            self._monitors.prepare()
        if self._is_multi_node:
            self._barrier("ready", "go", failed=False)
        if supervisor.cancelled:
            raise cancellation()
        if self._order.get("rehearse"):
            return
        if self._ranks:
            self._measure(steps, argv, shells, background)
            if is_script_missing:  # the command may have made the script itself
                _check_scripts(self._order, steps)
        elif self._monitors:
            self._monitors.begin(shells, follows=True)

    def _command_argv(self, steps: Steps) -> list[str]:
        """What to start. The event gets the same, without what is only our own machinery."""
        order = self._order
        event = self._event
        argv = steps.argv(event["command"])
        if "wrap" in order:
            argv = [*placeholders.fill_argv(order["wrap"], order["names"]), *argv]
            event["command"] = argv
        launch = order.get("launch")
        if self._ranks and isinstance(launch, dict):
            mpirun = mpi.mpirun(order, launch["mpi"], steps)
            event["command"] = [*mpirun, *argv]
            argv = [*mpirun, *mpi.wrapper(order, steps.settings.base), *argv]
            # Other hosts' ranks are not our children.
            event["bounds"] = ["user_s", "sys_s"] if self._host_count > 1 else []
        return argv

    def _measure(self, steps: Steps, argv: list[str], shells: list[int], background: Collection[int]) -> None:
        """Run this host's processes of the command. `background` is what setup has left running."""
        worker = self._worker
        supervisor = self._supervisor
        folder = self._folder
        event = self._event
        timeout_s = steps.settings.timeout_s
        outputs = [path for rank in self._ranks for path in folder.outputs[rank.number]]

        worker.disk.begin(folder.path, outputs)
        worker.oom.mark()
        worker.disturbances.mark()
        earlier_pids = supervisor.descendants() if background else ()
        earlier_cpu_s = processes.cpu_s(earlier_pids) if background else 0.0
        if self._monitors:
            self._monitors.begin(shells, follows=False)
        supervisor.count_orphans(spare=background)

        event["started"] = time.time()
        rank_of_pid = {}
        for number, variables in self._ranks:
            stdout, stderr = folder.outputs[number]
            pid = steps.start(argv, stdout, stderr, variables)
            rank_of_pid[pid] = number
        interruption = supervisor.wait(rank_of_pid, timeout_s)
        event["stopped"] = time.time()

        if self._monitors:
            self._monitors.end()
        # In the order in which they ended, and before we end the rest.
        failed_pids = [pid for pid, done in supervisor.exits.items() if pid in rank_of_pid and done.code]
        has_passed = not interruption and not failed_pids
        supervisor.end_all(spare=background, on_leftovers=self._note_leftovers if has_passed else None)
        folder.may_be_cut = worker.disk.end(outputs + folder.metric_files)
        self._note_metrics([supervisor.exits[pid] for pid in rank_of_pid if pid in supervisor.exits])
        if interruption == "timeout":
            raise Failure("timeout", f"timed out after {timeout_s:g} s")
        if interruption == "cancelled":
            raise cancellation()
        if failed_pids:
            raise self._command_failure(supervisor.exits[failed_pids[0]].code, rank_of_pid[failed_pids[0]])
        self._note_disturbances(max(0.0, processes.cpu_s(earlier_pids) - earlier_cpu_s) if background else 0.0)
        event["exit_code"] = 0

    def _note_metrics(self, exits: list[Exit]) -> None:
        if not exits:
            return
        orphans = self._supervisor.orphans
        whole = functools.reduce(together, exits)
        self._event["metrics"] = {
            "wall_s": round(whole.ended - whole.began, 9),
            "user_s": round(whole.user_s + orphans.user_s, 6),
            "sys_s": round(whole.sys_s + orphans.sys_s, 6),
            "max_rss_bytes": max(whole.max_rss_bytes, orphans.max_rss_bytes),
        }
        if not whole.exact:
            self._event.setdefault("bounds", []).append("max_rss_bytes")

    @property
    def _mpi_helpers(self) -> Sequence[str]:
        return self._order["job_part"]["mpi_helpers"] if "job_part" in self._order else ()

    def _note_leftovers(self, pids: set[int]) -> None:
        names = leftovers.names(pids, self._secrets.values.values(), self._mpi_helpers)
        if names:
            self._event["warnings"] = [leftovers.warning(names)]

    def _note_disturbances(self, background_cpu_s: float) -> None:
        """What setup left running is part of the run."""
        # Our other runs, and ranks under an MPI daemon, would pass for other people's load.
        knows_own_work = self._order["alone"] and "user_s" not in self._event.get("bounds", ())
        if "service_here" in self._order:
            knows_own_work = False  # so would its service
        warnings = self._worker.disturbances.since_mark(background_cpu_s if knows_own_work else None)
        warnings += self._order.get("warnings", [])
        if warnings:
            self._event.setdefault("warnings", []).extend(warnings)

    def _command_failure(self, code: int, number: int) -> Failure:
        """Describe how the process with this number failed, and put its exit code and rank in the event."""
        event = self._event
        logs = [self._folder.log("stderr", number), self._folder.log("stdout", number)]
        failed_rank = None
        if self._uses_mpi:
            texts = [self._secrets.tail(log, _MPI_OUTPUT_BYTES) for log in logs]
            failed_rank = mpi.first_failed(texts, self._host_count)
        elif "launch" in self._order:
            event["rank"] = number
        if failed_rank:
            event["rank"] = failed_rank.rank
            event["node"] = failed_rank.host_rank
            code = failed_rank.exit_code
        if code >= 0:
            event["exit_code"] = code

        detail = describe_exit(code)
        if code in (-signal.SIGKILL, 128 + signal.SIGKILL) and self._worker.oom.killed_since_mark():
            return Failure("oom", "killed by the kernel for lack of memory")
        if code == 128 + signal.SIGPIPE:
            return Failure("exit", f"{detail}: a pipe closed early, as `head` does. Add `set +o pipefail`")
        if failed_rank:  # the last line of the log would be mpirun's, and not the rank's
            return Failure("exit", f"{detail}: {failed_rank.last_line}" if failed_rank.last_line else detail)
        if self._uses_mpi:
            detail = f"mpirun: {detail}"
        return Failure("exit" if code > 0 else "signal", with_last_line(detail, logs, self._secrets))

    # After the command

    def _wait_for_other_hosts(self) -> None:
        """What setup started here serves the other hosts until they have all finished."""
        with contextlib.suppress(OSError):
            self._folder.mark()  # again, since the run may have cleared its folder
        self._barrier("ran", "finish", failed="cause" in self._event)
        if self._uses_mpi:
            # Ranks that mpirun has started here from another host are not our descendants.
            mark = f"{placeholders.RUN_DIR_VARIABLE}={self._folder.path}"
            processes.ProcessTree(mark=mark, spare=[os.getpid()]).end(_MPI_GRACE_S, self._mpi_helpers)

    def _check_service(self, service: ServiceHere) -> None:
        from . import service_client  # late, so that other campaigns' workers start sooner

        service_client.check(self._supervisor, self._event)
        try:
            service_client.keep_log(self._supervisor, service, self._folder.host_log(folders.SERVICE_LOG), self._event)
        except OSError as error:
            self._event.setdefault("warnings", []).append(f"service: its log could not be kept: {error.strerror}")

    def _note_failure(self, error: Exception) -> None:
        """The first thing that went wrong is the cause."""
        event = self._event
        if "cause" in event:
            return
        if isinstance(error, Failure):
            event["cause"] = error.cause
        elif isinstance(error, OSError) and error.errno in folders.FULL:
            event["cause"] = "full"
        else:
            event["cause"] = "setup"
        event["detail"] = str(error)
        event.setdefault("stopped", time.time())

    def _seal_output(self) -> None:
        """A command that met a full disk proves nothing, whether it failed or passed with its output cut short."""
        event = self._event
        is_full = False
        try:
            self._folder.seal(event)
        except OSError as error:
            is_full = error.errno in folders.FULL
            self._note_failure(Failure("teardown", f"its output cannot be stored: {error}"))
        is_worth_a_probe = "cause" in event or time.time() - event["started"] > _DISK_PROBE_AFTER_S
        if is_full or folders.is_full(self._worker.lease, is_worth_a_probe):
            event["cause"] = "full"
            event["detail"] = "the disk is full"
            with contextlib.suppress(OSError):
                self._folder.note_incomplete("the disk was full")
