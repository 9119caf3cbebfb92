"""The agent's part, played from here: orders wait on our side for a slot, and then run on the host by themselves.

A lease's folder has `events`, short lines that the scripts append, and `orders`, which says what each key in them
stands for. A new connection rebuilds its state from those two.
"""

import asyncio
import collections
import contextlib
import json
import os
import re
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from decimal import Decimal

from benchyard.agent.files.secrets import Secrets
from benchyard.agent.protocol import folders, wire
from benchyard.agent.protocol.wire import Message
from benchyard.agent.rules.capacity import Capacity
from benchyard.agent.rules.failures import describe_exit
from benchyard.agent.rules.placeholders import late_names
from benchyard.agent.rules.quoting import quote
from benchyard.agent.system import leftovers
from benchyard.agent.system.processes import LEASE_VARIABLE
from benchyard.model.plan import digest
from benchyard.runtime.shell_only import scripts
from benchyard.runtime.shell_only.channel import Channel
from benchyard.runtime.shell_only.files import PIECE_BYTES, Files, extract
from benchyard.runtime.shell_only.machine import Clock
from benchyard.transport.relay import RemoteError

# The log is looked at soon after anything has happened, and ever more rarely while nothing does.
_LEAST_PAUSE_S = 0.005
_MOST_PAUSE_S = 0.5
_IDLE_PAUSE_S = 3.0
_PATIENCE_S = 20.0
_DETAILS = {
    "workdir": "the workdir {} does not exist. List it under `inputs`, or make it in `host_setup`",
    "venv": "the venv {} has no bin folder. Make it first, perhaps in host_setup",
    "early": "activate left the shell early, so its environment is unknown. Remove its `exit`",
    "lost": "the script that ran it was killed",
    "full": "the disk is full",
    "cancelled": "cancelled",
}


@dataclass
class ShellAttempt:
    """An order that holds a slot. `seal` is too short to give its `secrets` away, but tells others from them."""

    key: str
    id: str
    n: int
    dir: str
    takes: tuple[int, int, int, bool]
    gpus: list[str]
    secrets: list[str]
    seal: str
    timeout: float | None
    ranked: bool
    host_setup: str | None
    refusal: str | None
    known: Message
    took: list[list[str]] = field(default_factory=list)


class Lease:
    def __init__(self, channel: Channel, files: Files, clock: Clock, root: str, name: str, settings: Message) -> None:
        self._channel = channel
        self._files = files
        self._clock = clock
        self._root = root
        self._name = name
        self._settings = settings
        self.folder = folders.of_lease(root, name)
        self._owner = os.urandom(6).hex()
        self._queue: collections.deque[Message] = collections.deque()
        self._ordered: dict[str, ShellAttempt] = {}
        self._jobs: dict[str, ShellAttempt] = {}
        self._prepared: set[str | None] = {None}
        self._unsent: list[str] = []
        self._stirred = asyncio.Event()
        self._leaving = False
        self._forced = False
        self._detached = False
        self._offset = 0
        self._hidden = Secrets(settings["secrets"])

    async def attach(self, new: bool) -> None:
        """From now on, an earlier connection that is still about can start nothing."""
        folder = quote(self.folder)
        make = f"mkdir -p {quote(os.path.dirname(self.folder))} && mkdir -m 700 {folder} || exit\n" * new
        claim = f"cd {folder} || exit 0; echo {self._owner} >owner && echo >>orders && cat orders"
        self._ordered = {job["key"]: ShellAttempt(**job) for job in wire.decode(await self._channel.run(make + claim))}

    def obey(self, order: Message) -> None:
        self._stirred.set()
        if order["do"] == "run":
            self._queue.append(order)
        elif order["do"] == "recall":
            self._queue.clear()
            self._unsent.append(f"say recalled {quote(order['token'])}")
        else:
            attempt = order["id"], order["n"]
            self._unsent += [_word(job, order["do"]) for job in self._jobs.values() if (job.id, job.n) == attempt]
            for waiting in list(self._queue) if order["do"] == "cancel" else ():
                if (waiting["id"], waiting["n"]) == attempt:
                    self._queue.remove(waiting)
                    self._unsent.append(f"say withdrawn {quote(order['id'])} {order['n']}")

    def stop(self, force: bool) -> None:
        self._leaving = True
        self._forced = self._forced or force
        self._unsent += [_word(job, "cancel") for job in self._jobs.values()]
        self._stirred.set()

    def detach(self) -> None:
        """Start nothing more, and leave what runs as it is."""
        self._detached = True
        self._queue.clear()
        self._stirred.set()

    async def catch_up(self, offset: int) -> list[tuple[Message, bytes]]:
        """Read the whole log, and return the frames of what lies beyond `offset`."""
        frames = []
        while data := await self._look(":"):
            frames.append(await self._frame(data, offset))
        return frames

    async def follow(self, send: Callable[[Message, bytes], None]) -> None:
        """Until the lease is stopped, or cannot go on."""
        gone: Message = {"notice": "gone", "lease": self._name, "gone": "", "full": False}
        stirred_at = time.monotonic()
        try:
            while not self._forced and (self._jobs or self._unsent or not self._leaving):
                if self._detached and not self._unsent:
                    return
                self._stirred.clear()
                lines = [*self._unsent, *map(_pulse, self._jobs.values()), *self._fill_slots()]
                self._unsent = []
                owned = f'read -r owner <"$lease/owner" && [ $owner = {self._owner} ] || exit'
                if data := await self._look("\n".join([owned, *lines])):
                    send(*await self._frame(data, 0))
                    stirred_at = time.monotonic()
                    continue
                pause_s = min(_LEAST_PAUSE_S + (time.monotonic() - stirred_at) / 8, _MOST_PAUSE_S)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pause_s if self._jobs else _IDLE_PAUSE_S):
                        await self._stirred.wait()
                    stirred_at = time.monotonic()
        except RemoteError as error:
            gone.update(gone=str(error), full=error.kind == "full")
        await self._channel.run(f"end_tree {LEASE_VARIABLE}={quote(self._name)} '' {50 * self._forced}; :")
        if data := await self._look(":"):
            send(*await self._frame(data, 0))
        send(gone, b"")

    async def _look(self, script: str) -> bytes:
        """Run a script, and return the whole lines that the log has gained."""
        command, place = extract(f"{self.folder}/events", self._offset, PIECE_BYTES)
        script = f"lease={quote(self.folder)}\n{script}\n{command}"
        data = (await self._channel.run(script, patience_s=_PATIENCE_S))[place]
        return data[: data.rfind(b"\n") + 1]

    def _fill_slots(self) -> list[str]:
        settings = self._settings
        launches = []
        while self._queue and not self._leaving:
            order = self._queue[0]
            jobs = self._jobs.values()
            if any((job.id, job.n) == (order["id"], order["n"]) for job in jobs):
                self._queue.popleft()
                continue
            capacity = Capacity(settings["slots"], settings["cpus"], len(settings["gpus"]), settings["memory_bytes"])
            for job in jobs:
                capacity.take(capacity.share(*job.takes))
            takes = order.get("takes", (0, 0, 0, False))
            if jobs and not capacity.fits(capacity.share(*takes)):
                break
            gpus = [gpu for gpu in settings["gpus"] if not any(gpu in job.gpus for job in jobs)][: takes[2]]
            order["names"] = late_names(order, self._root, settings["host"])
            order["devices"] = {**settings["gpu_settings"], settings["gpu_variable"]: ",".join(gpus)} if gpus else {}
            script = scripts.Script(order, self.folder)
            if script.host_setup not in self._prepared and any(job.host_setup not in self._prepared for job in jobs):
                break  # one `host_setup` at a time, so that the host needs no lock
            names = list(order.get("secrets", ()))
            ranked = order.get("launch") in ("per-node", "per-rank")
            job = ShellAttempt(
                *(os.urandom(6).hex(), order["id"], order["n"], order["names"]["run.dir"], takes, gpus),
                *(names, self._seal(names), order.get("timeout"), ranked),
                *(script.host_setup, script.refusal, script.known),
            )
            self._queue.popleft()
            self._jobs[job.key] = job
            launches.append(self._launch(job, script.text(job.key)))
        return launches

    def _secrets(self, names: list[str]) -> dict[str, str]:
        return {name: self._settings["secrets"].get(name, "") for name in names}

    def _seal(self, names: list[str]) -> str:
        return digest(json.dumps([self._name, self._secrets(names)]).encode())[:3]

    def _launch(self, job: ShellAttempt, text: str) -> str:
        """It is on record before it starts, and its pipe is open before any word can be sent there."""
        environment = scripts.exports({**self._secrets(job.secrets), LEASE_VARIABLE: self._name})
        removal = ""
        if job.dir in self._files.withheld:
            # Logs that we cannot mask must not be carried over with a checkpoint.
            logs = " ".join(f"{quote(job.dir)}/{name}{end}" for name in folders.LOGS for end in ("", ".[0-9]*"))
            note = quote(f"{job.dir}/{folders.INCOMPLETE}")
            removal = f"rm -f {logs}; [ ! -d {quote(job.dir)} ] || echo {folders.LOGS_REMOVED} >{note}\n"
        return removal + (
            f'job=$lease/{job.key}; mkdir "$job" && mkfifo "$job/pipe" && printf %s {quote(text)} >"$job/script" &&\n'
            f"printf '%s\\n' {quote(json.dumps(asdict(job)))} >>\"$lease/orders\" &&\n"
            f"clock && say began {job.key} $now || exit\n"
            '( exec 5<>"$job/pipe" 3<&- 4>&- >/dev/null 2>&1; pidfile=$job/pid; set -- $detach "$sh" "$job/script"\n'
            f'  ( {environment}; exec "$@" ) & born $!; echo $! $birth >"$pidfile" ) || :'
        )

    async def _frame(self, data: bytes, offset: int) -> tuple[Message, bytes]:
        events = []
        for line in data.splitlines(keepends=True):
            self._offset += len(line)
            # A line that was torn is passed over, and its attempt then counts as lost.
            with contextlib.suppress(ValueError, TypeError, ArithmeticError, IndexError):
                event = await self._event(self._offset > offset, *line.decode().split())
                events += [event] if event and self._offset > offset else []
        return {"notice": "events", "lease": self._name, "offset": self._offset}, b"".join(map(wire.encode, events))

    async def _event(self, wanted: bool, kind: str, key: str, *words: str) -> Message | None:
        if kind == "recalled":
            return {"is": kind, "token": key, "held": [(job.id, job.n) for job in self._begun()]}
        if kind == "withdrawn":
            return {"is": "ended", "id": key, "n": int(words[0]), "cause": "cancelled", "detail": "cancelled"}
        if kind == "began" and key in self._ordered:
            self._jobs[key] = self._ordered.pop(key)
        if not (job := self._jobs.get(key)):
            return None
        event = {"is": kind, "id": job.id, "n": job.n}
        if kind == "began":
            if job.seal == self._seal(job.secrets):
                self._files.withheld.discard(job.dir)
            else:
                self._files.withheld.add(job.dir)
            job.known["started"] = self._clock.seconds(words[0])
            return {**event, "time": job.known["started"]}
        if kind in ("ready", "ran"):
            return {**event, "failed": bool(words)}
        if kind == "took":
            job.took.append(list(words))
        elif kind == "left" and words:
            job.known["warnings"] = [leftovers.warning(words)]
        elif kind == "prepared":
            self._prepared.add(job.host_setup)
        elif kind == "ended":
            event.update(await self._ending(job, *words) if wanted else {})
            self._leaving |= event.get("cause") == "full"
            del self._jobs[key]
            return event
        return None

    def _begun(self) -> list[ShellAttempt]:
        return [job for job in self._jobs.values() if "started" in job.known]

    async def _ending(
        self, job: ShellAttempt, started: str, stopped: str, ended: str, kept: str, *fault: str
    ) -> Message:
        times = {"started": started, "stopped": stopped, "ended": ended}
        event = {**job.known, **{name: self._clock.seconds(text) for name, text in times.items() if text != "-"}}
        event.update(kept=kept == "1", metrics=_metrics(job.took))
        if job.took and (not fault or fault[0] == "teardown"):
            event["exit_code"] = 0
        if not fault:
            return event
        step, halt, code, rank = fault
        said = await self._channel.run(f"cat {quote(f'{self.folder}/{job.key}.said')} 2>/dev/null || :")
        # The end of a log may begin in the middle of a secret.
        cut = self._hidden.reach if len(said) > 4096 else 0
        words = folders.last_words(self._hidden.masked(said)[cut:].decode(errors="replace").replace("\0", ""))
        words = "" if job.dir in self._files.withheld else words
        cause = halt if step == "run" or halt in ("cancelled", "lost", "full") else "setup"
        if halt in _DETAILS or step in _DETAILS or job.refusal:
            detail = _DETAILS.get(halt) or job.refusal or _DETAILS[step].format(words)
        elif halt == "timeout":
            detail = f"timed out after {job.timeout:g} s" if step == "run" else f"{step} did not end in time"
        elif step in ("folder", "templates"):
            detail = words
        else:
            detail = f"{step}: " * (step != "run") + describe_exit(int(code)) + f": {words}" * bool(words)
        if cause == "exit":
            event.update(exit_code=int(code), rank=int(rank) if job.ranked else None)
        return {**event, "cause": "teardown" if step == "teardown" else cause, "detail": detail}


def _word(job: ShellAttempt, word: str) -> str:
    """Opened for reading too, so that it does not wait for a script that has ended."""
    pipe = f'"$lease/{job.key}/pipe"'
    return f"[ ! -p {pipe} ] || echo {quote(word)} 2>/dev/null 1<>{pipe}"


def _pulse(job: ShellAttempt) -> str:
    """Reports a script that is no more. If it has reported its own end, that comes first and counts."""
    return (
        f'{{ read -r pid was <"$lease/{job.key}/pid"; }} 2>/dev/null && born $pid && [ $birth = "$was" ] || {{\n'
        f'  end_tree "BENCHYARD_STEP=${{lease##*/}}.{job.key}/" ""; [ -d {quote(job.dir)} ] && kept=1 || kept=0\n'
        f"  clock; say ended {job.key} - $now $now $kept run lost 0 0 || exit; }}"
    )


def _metrics(took: list[list[str]]) -> dict[str, float]:
    """From each process's two readings of the clock, and the four figures of `times`: the last two are its own."""
    if not took:
        return {}
    metrics = {"wall_s": float(max(Clock.read(row[1]) for row in took) - min(Clock.read(row[0]) for row in took))}
    for name, column in (("user_s", 4), ("sys_s", 5)):
        found = [re.fullmatch(r"(\d+)m([\d.]+)s", "".join(row[column : column + 1]).replace(",", ".")) for row in took]
        if all(found):
            metrics[name] = float(sum(60 * int(match[1]) + Decimal(match[2]) for match in found if match))
    return metrics
