"""The agent's part, played from here: orders wait on our side for a slot, and then run on the host by themselves.

A lease's folder has `events`, short lines that the scripts append, and `orders`, which says what each key in them
stands for. A new connection rebuilds its state from those two.
"""

import asyncio
import collections
import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import cast

from benchyard.agent.files.secrets import Secrets
from benchyard.agent.protocol import folders, layout, wire
from benchyard.agent.protocol.events import HostLogEvent
from benchyard.agent.protocol.notices import GoneNotice, Notice
from benchyard.agent.protocol.orders import AgentSettings, Order, RunOrder
from benchyard.agent.protocol.worker_messages import WorkerOrder
from benchyard.agent.rules import unread_scripts
from benchyard.agent.rules.capacity import Capacity, request_of
from benchyard.agent.rules.placeholders import late_names
from benchyard.agent.rules.quoting import quote
from benchyard.agent.system import leftovers
from benchyard.agent.system.processes import LEASE_VARIABLE
from benchyard.model.plan import digest
from benchyard.runtime.shell_only.attempt import ShellAttempt
from benchyard.runtime.shell_only.attempt_script import AttemptScript
from benchyard.runtime.shell_only.channel import ShellChannel
from benchyard.runtime.shell_only.endings import EndLine, ended_event
from benchyard.runtime.shell_only.files import PIECE_BYTES, ShellFiles, extract
from benchyard.runtime.shell_only.machine import HostClock
from benchyard.runtime.shell_only.snippets import KILL_AT_ONCE
from benchyard.transport.relay import ConnectionLostError, RemoteError
from benchyard.transport.stopping import sleep_unless_stopped

# The log is polled soon after anything has happened, and ever more rarely while nothing does.
_LEAST_PAUSE_S = 0.005
_MOST_PAUSE_S = 0.5
_PAUSE_SHARE = 1 / 8  # of the time for which nothing has happened
_IDLE_PAUSE_S = 3.0
_POLL_TIMEOUT_S = 20.0
_LOG_TAIL_BYTES = 4096  # as `note_fault` keeps of each log


class ShellAgent:
    """Serves one lease over one connection, in place of an agent on the host. `post` takes its notices."""

    def __init__(
        self,
        channel: ShellChannel,
        files: ShellFiles,
        clock: HostClock,
        post: Callable[[Notice, bytes], None],
        root: str,
        lease: str,
        settings: AgentSettings,
    ) -> None:
        self.folder = layout.lease_folder(root, lease)
        self._channel = channel
        self._files = files
        self._clock = clock
        self._post = post
        self._root = root
        self._lease = lease
        self._settings = settings
        self._secrets = Secrets(settings["secrets"])
        self._owner = os.urandom(6).hex()  # tells this connection from earlier ones
        self._queue: collections.deque[RunOrder] = collections.deque()
        self._recorded: dict[str, ShellAttempt] = {}  # in the `orders` file, and not yet met in the log
        self._running: dict[str, ShellAttempt] = {}
        self._finished_setups: set[str | None] = {None}  # None stands for having no `host_setup`
        self._unsent: list[str] = []  # lines of `sh` for the next poll
        self._wake = asyncio.Event()
        self._offset = 0
        self._takes_orders = True
        self._is_forced = False
        self._is_detached = False

    async def attach(self, new: bool, offset: int) -> None:
        """Read the whole log, and post what lies beyond `offset`. An earlier connection can start nothing more."""
        folder = quote(self.folder)
        script = f"cd {folder} || exit 0; echo {self._owner} >owner && echo >>orders && cat orders"
        if new:
            script = f"mkdir -p {quote(os.path.dirname(self.folder))} && mkdir -m 700 {folder} || exit\n{script}"
        for fields in wire.decode(await self._channel.run(script)):
            self._recorded[fields["key"]] = ShellAttempt(**fields)
        while lines := await self._poll(":"):
            await self._post_events(lines, offset)

    # Orders.

    def take_order(self, order: Order) -> None:
        self._wake.set()
        if order["do"] == "run":
            self._queue.append(order)
        elif order["do"] == "recall":
            self._queue.clear()
            self._unsent.append(f"log_event recalled {quote(order['token'])}")
        else:
            if attempt := self._running_attempt(order["id"], order["n"]):
                self._unsent.append(attempt.send(order["do"]))
            if order["do"] == "cancel":
                self._withdraw(order["id"], order["n"])

    def _running_attempt(self, run_id: str, n: int) -> ShellAttempt | None:
        return next((attempt for attempt in self._running.values() if (attempt.id, attempt.n) == (run_id, n)), None)

    def _withdraw(self, run_id: str, n: int) -> None:
        for waiting in list(self._queue):
            if (waiting["id"], waiting["n"]) == (run_id, n):
                self._queue.remove(waiting)
                self._unsent.append(f"log_event withdrawn {quote(run_id)} {n}")

    def stop(self, force: bool) -> None:
        self._takes_orders = False
        if force:
            self._is_forced = True
        self._unsent += [attempt.send("cancel") for attempt in self._running.values()]
        self._wake.set()

    def detach(self) -> None:
        """Start nothing more, and leave what runs as it is."""
        self._is_detached = True
        self._queue.clear()
        self._wake.set()

    # The loop.

    async def run(self) -> None:
        """Start orders and post events, until the lease is stopped, is detached or cannot go on."""
        gone: GoneNotice = {"notice": "gone", "lease": self._lease, "gone": "", "full": False}
        active_at = time.monotonic()
        with self._noting_errors(gone):
            while not self._is_forced and (self._takes_orders or self._running or self._unsent):
                if self._is_detached and not self._unsent:
                    return
                if await self._step() or await self._pause(time.monotonic() - active_at):
                    active_at = time.monotonic()
        with self._noting_errors(gone):
            first_try = KILL_AT_ONCE if self._is_forced else 0
            await self._channel.run(f"end_tree {LEASE_VARIABLE}={quote(self._lease)} '' {first_try}; :")
            if lines := await self._poll(":"):
                await self._post_events(lines)
        self._post(gone, b"")

    @contextlib.contextmanager
    def _noting_errors(self, gone: GoneNotice) -> Iterator[None]:
        """The controller waits for `gone`, so no error may keep it back. The first becomes its reason."""
        try:
            yield
        except ConnectionLostError:
            raise  # the runs go on, and the next connection takes them up
        except RemoteError as error:
            gone["gone"] = gone["gone"] or str(error)
            gone["full"] = gone["full"] or error.kind == "full"
        except Exception as error:
            gone["gone"] = gone["gone"] or repr(error)
            fault = f"its runs were stopped by {error!r}"
            self._post({"notice": "fault", "lease": self._lease, "fault": fault, "kind": "internal"}, b"")

    async def _step(self) -> bool:
        """Send all that is due in one script. Returns whether the log had anything new."""
        self._wake.clear()
        script = [f'read -r owner <"$lease/owner" && [ $owner = {self._owner} ] || exit', *self._unsent]
        self._unsent = []
        script += [attempt.report_if_dead() for attempt in self._running.values()]
        script += self._fill_slots()
        lines = await self._poll("\n".join(script))
        if lines:
            await self._post_events(lines)
        return bool(lines)

    async def _pause(self, quiet_s: float) -> bool:
        """Returns whether an order has come."""
        pause_s = min(_LEAST_PAUSE_S + _PAUSE_SHARE * quiet_s, _MOST_PAUSE_S)
        return await sleep_unless_stopped(self._wake, pause_s if self._running else _IDLE_PAUSE_S)

    async def _poll(self, script: str) -> bytes:
        """Run a script, and return the whole lines that the log has gained."""
        read_log, place = extract(f"{self.folder}/events", self._offset, PIECE_BYTES)
        printed = await self._channel.run(
            f"lease={quote(self.folder)}\n{script}\n{read_log}", timeout_s=_POLL_TIMEOUT_S
        )
        data = printed[place]
        return data[: data.rfind(b"\n") + 1]

    # Starting attempts.

    def _fill_slots(self) -> list[str]:
        """The `sh` that starts as many waiting orders as there is room for, in their order."""
        launches = []
        while self._queue and self._takes_orders:
            order = self._queue[0]
            if self._running_attempt(order["id"], order["n"]):
                self._queue.popleft()  # it was sent twice
                continue
            if not self._fits(order):
                break
            gpus = self._free_gpus()[: request_of(order).gpus]
            script = AttemptScript(self._completed(order, gpus), self.folder)
            if self._must_wait_for_setup(script):
                break
            launches.append(self._launch(self._queue.popleft(), gpus, script))
        return launches

    def _fits(self, order: RunOrder) -> bool:
        if not self._running:
            return True
        settings = self._settings
        capacity = Capacity(settings["slots"], settings["cpus"], len(settings["gpus"]), settings["memory_bytes"])
        for attempt in self._running.values():
            capacity.take(capacity.share(*attempt.takes))
        return capacity.fits(capacity.share(*request_of(order)))

    def _free_gpus(self) -> list[str]:
        taken = {gpu for attempt in self._running.values() for gpu in attempt.gpus}
        return [gpu for gpu in self._settings["gpus"] if gpu not in taken]

    def _completed(self, order: RunOrder, gpus: list[str]) -> WorkerOrder:
        """Secrets go in the script's environment, and never in its text."""
        settings = self._settings
        devices = {**settings["gpu_settings"], settings["gpu_variable"]: ",".join(gpus)} if gpus else {}
        names = late_names(order, self._root, settings["host"])
        added = {"names": names, "devices": devices, "secrets": {}, "environment": None, "alone": False}
        return cast(WorkerOrder, {**order, **added})

    def _must_wait_for_setup(self, script: AttemptScript) -> bool:
        """One `host_setup` runs at a time, so that the host needs no lock."""
        if script.host_setup_name() in self._finished_setups:
            return False
        return any(attempt.host_setup not in self._finished_setups for attempt in self._running.values())

    def _launch(self, order: RunOrder, gpus: list[str], script: AttemptScript) -> str:
        secret_names = list(order.get("secret_names", ()))
        attempt = ShellAttempt(
            key=os.urandom(6).hex(),
            id=order["id"],
            n=order["n"],
            dir=script.folder,
            takes=request_of(order),
            gpus=gpus,
            secrets=secret_names,
            seal=self._seal(secret_names),
            timeout=order.get("timeout"),
            ranked=order.get("launch") in ("per-node", "per-rank"),
            host_setup=script.host_setup_name(),
            refusal=script.refusal,
            known=script.known_outcome(),
            unread_scripts=script.unread_scripts,
            directive_prefixes=order["unread_scripts"]["prefixes"] if "unread_scripts" in order else {},
        )
        self._running[attempt.key] = attempt
        environment = {**self._secret_values(secret_names), LEASE_VARIABLE: self._lease}
        launch = attempt.launch(script.text(attempt.key), environment)
        if attempt.dir in self._files.withheld:
            # Logs that we cannot mask must not be carried over with a checkpoint.
            return f"{attempt.remove_logs()}\n{launch}"
        return launch

    def _secret_values(self, names: list[str]) -> dict[str, str]:
        return {name: self._settings["secrets"].get(name, "") for name in names}

    def _seal(self, names: list[str]) -> str:
        return digest(json.dumps([self._lease, self._secret_values(names)]).encode())[:3]

    # Reading the log.

    async def _post_events(self, lines: bytes, known_offset: int = 0) -> None:
        """Lines up to `known_offset` only rebuild our state, since the controller has had their events."""
        events = []
        for line in lines.splitlines(keepends=True):
            self._offset += len(line)
            is_new = self._offset > known_offset
            # A line that was torn is passed over, and its attempt then counts as lost.
            with contextlib.suppress(ValueError, TypeError, ArithmeticError, IndexError):
                kind, key, *words = line.decode().split()
                event = await self._read_line(kind, key, words, is_new)
                if event and is_new:
                    events.append(wire.encode(event))
        self._post({"notice": "events", "lease": self._lease, "offset": self._offset}, b"".join(events))

    async def _read_line(self, kind: str, key: str, words: list[str], is_new: bool) -> HostLogEvent | None:
        """`key` is an attempt's, except that `recalled` has the order's token there, and `withdrawn` the run's id."""
        if kind == "recalled":
            held = [(attempt.id, attempt.n) for attempt in self._running.values() if "started" in attempt.known]
            return {"is": "recalled", "token": key, "held": held}
        if kind == "withdrawn":
            return {"is": "ended", "id": key, "n": int(words[0]), "cause": "cancelled", "detail": "cancelled"}
        if kind == "began" and key in self._recorded:
            self._running[key] = self._recorded.pop(key)
        attempt = self._running.get(key)
        if not attempt:
            return None
        match kind:
            case "began":
                return self._on_began(attempt, words[0])
            case "ready":
                return {"is": "ready", "id": attempt.id, "n": attempt.n, "failed": bool(words)}
            case "ran":
                return {"is": "ran", "id": attempt.id, "n": attempt.n, "failed": bool(words)}
            case "took":
                attempt.took.append(words)
            case "head":
                attempt.heads.append(int(words[0]))
            case "left" if words:
                attempt.known["warnings"] = [leftovers.warning(words)]
            case "prepared":
                self._finished_setups.add(attempt.host_setup)
            case "ended":
                event = await self._on_ended(attempt, EndLine.parse(words)) if is_new else None
                del self._running[key]
                return event
        return None

    def _on_began(self, attempt: ShellAttempt, clock_reading: str) -> HostLogEvent:
        if attempt.seal == self._seal(attempt.secrets):
            self._files.withheld.discard(attempt.dir)
        else:
            self._files.withheld.add(attempt.dir)
        attempt.known["started"] = self._clock.seconds(clock_reading)
        return {"is": "began", "id": attempt.id, "n": attempt.n, "time": attempt.known["started"]}

    async def _on_ended(self, attempt: ShellAttempt, line: EndLine) -> HostLogEvent:
        last_words = await self._last_words(attempt) if line.fault else ""
        event = ended_event(attempt, line, self._clock, last_words)
        if event.get("cause") == "full":
            self._takes_orders = False
        if event.get("cause") in (None, "exit", "timeout", "teardown") and (problem := await self._directives(attempt)):
            event["cause"] = "setup"
            event["detail"] = problem
            event.pop("exit_code", None)
        return event

    async def _directives(self, attempt: ShellAttempt) -> str | None:
        """The problem, if a file that planning could not read has a scheduler's directives."""
        for position in attempt.heads:
            head = await self._channel.run(f"cat {quote(f'{self.folder}/{attempt.key}.head{position}')}")
            if problem := unread_scripts.problem(attempt.unread_scripts[position], head, attempt.directive_prefixes):
                return problem
        return None

    async def _last_words(self, attempt: ShellAttempt) -> str:
        """The end of what the step that failed had printed, with secrets masked."""
        path = quote(f"{self.folder}/{attempt.key}.said")
        if attempt.dir in self._files.withheld:
            await self._channel.run(f"rm -f {path} 2>/dev/null || :")
            return ""
        script = f"cat {path} 2>/dev/null || :"
        if self._secrets.values:  # that copy is not masked, and would stay as long as the lease
            script += f"; rm -f {path} 2>/dev/null || :"
        printed = await self._channel.run(script)
        masked = self._secrets.masked(printed)
        if len(printed) > _LOG_TAIL_BYTES:
            masked = masked[self._secrets.reach :]  # the end of a log may begin in the middle of a secret
        return folders.last_words(masked.decode(errors="replace").replace("\0", ""))
