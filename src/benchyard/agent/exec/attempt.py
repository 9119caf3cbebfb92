"""One attempt's part on one host: its folder, setup, the measured command, and teardown."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Mapping

from ..files import full_disk, links, masking, secrets
from ..protocol import folders
from ..protocol.folders import Folders, log_name
from ..protocol.wire import Message
from ..rules import ranks
from ..rules.failures import Failure, describe_exit
from ..rules.placeholders import fill_command
from ..rules.quoting import fill
from ..system import cores, leftovers, processes, small_files
from ..system.disturbances import Disturbances, cpu_s
from . import mpi
from .monitor_client import MonitorClient
from .steps import Steps, with_last_words
from .supervisor import Exit, Supervisor

_LARGE_BYTES = 1 << 20  # the controller reads more than this in the background


class OomWatch:
    """The kernel does not say which process it killed for memory, only how many it has."""

    def __init__(self) -> None:
        self._count = b""
        self._read_at = -1e9

    def mark(self) -> None:
        if time.monotonic() - self._read_at > 1:
            self.fired()

    def fired(self) -> bool:
        before = self._count
        self._read_at = time.monotonic()
        self._count = small_files.read("/proc/vmstat").partition(b"\noom_kill ")[2].partition(b"\n")[0]
        return self._count != before


class Attempts:
    """Carries out the orders of one worker."""

    def __init__(self, supervisor: Supervisor, lease: str) -> None:
        self.supervisor = supervisor
        self.lease = lease
        self.folders = Folders(os.path.join(lease, f"spare-{os.urandom(4).hex()}"))
        self.oom = OomWatch()
        self.disk = full_disk.DiskWatch()
        self.disturbances = Disturbances()

    def carry_out(self, order: Message, base: Mapping[str, str]) -> Message:
        """The `ended` event. Its `cause` is absent when nothing went wrong."""
        return _Attempt(self, order).carry_out(base)


class _Attempt:
    def __init__(self, worker: Attempts, order: Message) -> None:
        self._worker = worker
        self._supervisor = worker.supervisor
        self._order = order
        self._names = order["names"]
        self._folder: str = self._names["run.dir"]
        self._together = len(self._names["run.hosts"]) > 1
        self._ranks = ranks.here(order)
        self._logs = folders.logs_of(order.get("rank", 0), tuple([rank.number for rank in self._ranks]))
        self._secrets = secrets.of_order(order)
        self._start_note: str | None = None
        self._may_be_cut = False
        self._attendance = MonitorClient(self._supervisor, order) if "monitors" in order or "tune" in order else None
        self._event: Message = {"is": "ended", "id": order["id"], "n": order["n"], "started": time.time()}

    def carry_out(self, base: Mapping[str, str]) -> Message:
        order = self._order
        event = self._event
        steps = None
        try:
            self._worker.folders.make(self._folder, self._logs, order.get("earlier_logs"), self._together)
            self._mark()
            steps = self._prepare(base)
            self._step(steps, "setup")
            self._measure(steps)
        except (Failure, OSError, ValueError) as error:
            self._blame(error)
        if self._together:
            with contextlib.suppress(OSError):
                self._mark()  # again, since the run may have cleared its folder
            # What setup started here serves the other hosts until they have all finished.
            self._meet("ran", "finish", failed="cause" in event)
            mark = f"BENCHYARD_RUN_DIR={self._folder}"
            if "launch" in order and "mpi" in order["launch"]:
                processes.ProcessTree(mark=mark, spare=[os.getpid()]).end(1.0)
        if self._attendance:
            self._attendance.finish(event, self._worker.lease, self._log(folders.SAMPLES, order.get("rank", 0)))
        try:
            if steps:
                self._step(steps, "teardown")
        except (Failure, OSError, ValueError) as error:
            self._blame(error)
        if "setup" in order or "teardown" in order or "cause" in event:
            self._supervisor.end_all()
        self._supervisor.exits.clear()
        self._close_folder()
        event["ended"] = time.time()
        return event

    def _mark(self) -> None:
        if self._together and "shared" not in self._order:
            folders.mark(self._folder, self._order["rank"], self._order["n"])

    def _log(self, name: str, number: int) -> str:
        return f"{self._folder}/{log_name(name, number)}"

    def _step(self, steps: Steps, name: str) -> None:
        if name in self._order:
            log = self._log(f"{name}.log", self._order.get("rank", 0))
            steps.untimed(name, fill_command(self._order[name], self._names), log)

    def _meet(self, said: str, awaited: str, failed: bool = False) -> None:
        """Tell the controller how far we are, and wait until it says that the other hosts are as far."""
        supervisor = self._supervisor
        supervisor.channel.send({"is": said, "id": self._order["id"], "n": self._order["n"], "failed": failed})
        while not failed and not supervisor.cancelled and not any(word["do"] == awaited for word in supervisor.inbox):
            supervisor.pause(None)

    def _prepare(self, base: Mapping[str, str]) -> Steps:
        order = self._order
        names = self._names
        event = self._event
        event["command"] = fill_command(order["run"], names)
        if "image" in order:
            event["image"] = order["image"]
        if "unprepared" in order:
            with open(self._log("setup.log", order.get("rank", 0)), "w", encoding="utf-8") as log:
                log.write(order["unprepared"]["log"])
            raise Failure(order["unprepared"]["cause"], order["unprepared"]["detail"])
        if order.get("said"):
            with open(self._log("setup.log", order.get("rank", 0)), "a", encoding="utf-8") as log:
                log.write(order["said"])
        if order["secrets"]:
            self._start_note = masking.note_start(self._folder, order.get("rank", 0), order["secrets"])
        if "earlier_logs" in order:
            masking.unmask_checkpoint(self._folder, self._secrets)
        for name, text in order.get("templates", {}).items():
            folders.write(os.path.join(self._folder, name), os.fsencode(fill(text, names)))
        extra = {**ranks.rendezvous(order), **{name: fill(text, names) for name, text in order.get("env", {}).items()}}
        extra.update(order["devices"])
        if extra or order.get("activated"):
            event["env"] = {**extra, **order.get("activated", {})}
        workdir = order["base"]
        if "workdir" in order:
            workdir = os.path.join(workdir, os.path.expanduser(fill(order["workdir"], names)))
            if not os.path.isdir(workdir):
                advice = ". List it under `inputs`, or make it in `host_setup`" if order.get("staged") else ""
                raise Failure("setup", f"the workdir {workdir} does not exist{advice}")
        if "cores" in order and not cores.allowed().issuperset(order["cores"]):
            del order["cores"]  # a container that was given CPUs of its own keeps them
        if "cores" in order:
            extra.update({name: "none" for name in mpi.BINDING_VARIABLES if name not in base and name not in extra})
        extra.update(order["secrets"], BENCHYARD_RUN_DIR=self._folder)
        return Steps(self._supervisor, order, workdir, base, extra)

    def _measure(self, steps: Steps) -> None:
        supervisor = self._supervisor
        order = self._order
        event = self._event
        argv = steps.argv(event["command"])
        if "wrap" in order:
            event["command"] = argv = [*fill_command(order["wrap"], self._names), *argv]
        if self._ranks and isinstance(order.get("launch"), dict):
            exported = [*steps.extra, *order.get("exported", ())]
            launcher = mpi.mpirun(order, steps.environment, exported)
            event["command"], argv = [*launcher, *argv], [*launcher, *mpi.wrapper(order, steps.base), *argv]
            event["bounds"] = ["user_s", "sys_s"] if self._together else []  # other hosts' ranks are not our children
        background = supervisor.alive() if "setup" in order else ()
        shells = supervisor.get_ready(steps.base, len(self._ranks))
        if self._attendance:
            self._attendance.prepare()
        if self._together:
            self._meet("ready", "go")
        if supervisor.cancelled:
            raise Failure("cancelled", "cancelled")
        if order.get("rehearse"):
            return
        outputs = [self._log(name, rank.number) for rank in self._ranks for name in ("stdout", "stderr")]
        if outputs:
            self._worker.disk.begin(self._folder, outputs)
        self._worker.oom.mark()
        self._worker.disturbances.mark()
        helpers = supervisor.descendants() if background else ()
        helped_s = cpu_s(helpers) if helpers else 0.0
        if self._attendance:
            self._attendance.begin(shells, follows=not self._ranks)
        if not self._ranks:
            return
        supervisor.count_orphans(spare=background)
        event["started"] = time.time()
        started = {
            steps.start(argv, self._log("stdout", number), self._log("stderr", number), variables): number
            for number, variables in self._ranks
        }
        stopped = supervisor.wait(started, order.get("timeout"))
        event["stopped"] = time.time()
        if self._attendance:
            self._attendance.end()
        # In the order in which they ended, and before we end the rest.
        failed = next((pid for pid, done in supervisor.exits.items() if pid in started and done.code), None)
        supervisor.end_all(spare=background, notice=None if stopped or failed else self._note_leftovers)
        metric_files = [os.path.join(self._folder, name) for name in order.get("metric_files", ())]
        self._may_be_cut = self._worker.disk.end(outputs + metric_files)
        self._record([supervisor.exits[pid] for pid in started if pid in supervisor.exits])
        if not stopped and not failed:
            self._note_disturbances(cpu_s(helpers) - helped_s if helpers else 0.0)
        if stopped:
            raise Failure(stopped, f"timed out after {order['timeout']:g} s" if stopped == "timeout" else stopped)
        if failed:
            raise self._failure(supervisor.exits[failed].code, started[failed])
        event["exit_code"] = 0

    def _record(self, exits: list[Exit]) -> None:
        orphans = self._supervisor.orphans
        if exits:
            self._event["metrics"] = {
                "wall_s": round(max([done.ended for done in exits]) - min([done.began for done in exits]), 9),
                "user_s": round(sum([done.user_s for done in exits]) + orphans.user_s, 6),
                "sys_s": round(sum([done.sys_s for done in exits]) + orphans.sys_s, 6),
                "max_rss_bytes": max(orphans.max_rss_bytes, *[done.max_rss_bytes for done in exits]),
            }
        if not all(done.exact for done in exits):
            self._event.setdefault("bounds", []).append("max_rss_bytes")

    def _note_leftovers(self, pids: set[int]) -> None:
        if running := leftovers.names(pids, self._secrets.values.values()):
            self._event["warnings"] = [leftovers.warning(running)]

    def _note_disturbances(self, helped_s: float) -> None:
        """What setup left running is part of the run. Other runs' work, and a daemon's for MPI, is none of others'."""
        known = self._order["alone"] and "user_s" not in self._event.get("bounds", ())
        found = self._worker.disturbances.since_mark(max(0.0, helped_s) if known else None)
        if found := found + self._order.get("warnings", []):
            self._event.setdefault("warnings", []).extend(found)

    def _failure(self, code: int, number: int) -> Failure:
        order = self._order
        event = self._event
        who = ""
        words = ""
        logs = [self._log("stderr", number), self._log("stdout", number)]
        if order.get("launch") in ("per-node", "per-rank"):
            event["rank"] = number
        elif isinstance(order.get("launch"), dict):
            texts = [self._secrets.tail(log, 1 << 20) for log in logs]
            failed = mpi.first_failed(texts, len(self._names["run.hosts"]))
            if failed:
                event["rank"], event["node"], code, words = failed
            else:
                who = "mpirun: "
        if code >= 0:
            event["exit_code"] = code
        if code in (-signal.SIGKILL, 128 + signal.SIGKILL) and self._worker.oom.fired():
            return Failure("oom", "killed by the kernel for lack of memory")
        if code == 128 + signal.SIGPIPE:
            return Failure("exit", f"{describe_exit(code)}: a pipe closed early, as `head` does. Add `set +o pipefail`")
        if "node" in event:  # what follows the rank's own words is mpirun's
            return Failure("exit", describe_exit(code) + (f": {words}" if words else ""))
        return Failure(
            "exit" if code > 0 else "signal", with_last_words(who + describe_exit(code), logs, self._secrets.values)
        )

    def _blame(self, error: Exception) -> None:
        """The first thing that went wrong is the cause."""
        event = self._event
        if "cause" not in event:
            full = isinstance(error, OSError) and error.errno in folders.FULL
            event["cause"] = error.cause if isinstance(error, Failure) else "full" if full else "setup"
            event["detail"] = str(error)
            event.setdefault("stopped", time.time())

    def _seal_output(self) -> None:
        """Keep linked metric files, mask secrets, and note whether the output may have been cut."""
        order = self._order
        event = self._event
        folder = self._folder
        is_full = False
        try:
            try:
                links.keep_copies(folder, order.get("metric_files", ()))
            finally:
                self._mask()
            if self._may_be_cut:
                folders.note_incomplete(folder, order.get("rank", 0), full_disk.REASON)
        except OSError as error:
            is_full = error.errno in folders.FULL
            self._blame(Failure("teardown", f"its output cannot be stored: {error}"))
        # A command that met a full disk proves nothing, whether it failed or passed with its output cut short.
        is_suspect = "cause" in event or time.time() - event["started"] > 1
        if is_full or folders.is_full(self._worker.lease, suspect=is_suspect):
            event.update(cause="full", detail="the disk is full")
            with contextlib.suppress(OSError):
                folders.note_incomplete(folder, order.get("rank", 0), "the disk was full")

    def _mask(self) -> None:
        if self._secrets.values:
            for path in masking.mask_folder(self._folder, self._secrets)[:3]:
                self._event.setdefault("faults", []).append(f"{path} cannot be masked, so it may hold a secret.")
        if self._start_note:
            with contextlib.suppress(OSError):
                os.unlink(self._start_note)

    def _close_folder(self) -> None:
        order = self._order
        event = self._event
        folder = self._folder
        self._seal_output()
        if "owner" in order:
            folders.hand_back(folder, *order["owner"])
        if order.get("discard") and not self._together:
            folders.remove(folder)
        keep = order.get("keep", False) or "cause" in event or self._together
        # Runs that need this one may count on its stdout, even an empty one.
        logs = [name for name in self._logs if name != "stdout"] if order.get("needed") else self._logs
        event["kept"] = self._worker.folders.tidy(folder, logs, keep)
        if self._together:
            event["logs"] = self._logs
        if event["kept"] and "shared" in order:
            event["sizes"] = folders.sizes(folder, self._logs if self._together else None)
        if event["kept"] and order.get("keep") and folders.size(folder) > _LARGE_BYTES:
            event["large"] = True
