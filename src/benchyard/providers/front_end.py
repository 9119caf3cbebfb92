"""The machine where a scheduler's commands run: this one, or a login node."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from benchyard.agent.protocol import requests
from benchyard.errors import SiteError
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError

# Changes to an environment. None removes a variable.
EnvChanges = Mapping[str, str | None]

_TIMEOUT_S = 60
# Of a command's output in a message. The end is kept, since it has the conclusion.
_MOST_QUOTED_CHARACTERS = 600


@dataclass(frozen=True)
class Command:
    """A command to run on the front end."""

    argv: Sequence[str]
    stdin: str = ""
    env: EnvChanges = field(default_factory=dict, repr=False)  # it may hold secrets
    folder: str | None = None  # where it starts, which is also given as $PWD
    timeout_s: float = _TIMEOUT_S

    def with_env(self, changes: EnvChanges) -> "Command":
        return dataclasses.replace(self, env={**self.env, **changes})


@dataclass(frozen=True)
class CommandResult:
    """How a command ended, and what it printed."""

    code: int | None  # None if it was ended at its timeout, and negative if by a signal
    stdout: str
    stderr: str

    @property
    def has_failed(self) -> bool:
        """Whether the command itself reported a failure. One that was killed may have done its work."""
        return self.code is not None and self.code > 0

    @property
    def words(self) -> str:
        """Its complaint, or else its output, on one line and with no line twice."""
        lines = [line.strip() for line in (self.stderr.strip() or self.stdout).splitlines()]
        text = "; ".join(dict.fromkeys(line for line in lines if line))
        if text:
            return text[-_MOST_QUOTED_CHARACTERS:]
        return "it did not answer" if self.code is None else f"exit code {self.code}"


class FrontEnd:
    """Runs commands and reads files on the front end. Any call raises ConnectionLostError once the link has ended."""

    # Whether commands are only recorded. A `submit` that queries first can then go straight to its submit command.
    is_recording: ClassVar[bool] = False

    def __init__(self, relay: Relay, host: str, user: str, environment: dict[str, str]) -> None:
        self.relay = relay
        self.host = host
        self.user = user
        self.environment = environment  # what commands start from

    @classmethod
    async def open(cls, relay: Relay, host: str) -> "FrontEnd":
        login = await relay.ask(requests.login)
        return cls(relay, host, login["user"], login["environment"])

    async def execute(self, command: Command) -> CommandResult:
        """Raises SiteError if there is no such program."""
        try:
            reply = await self.relay.ask(
                requests.execute,
                argv=command.argv,
                stdin=command.stdin,
                env=command.env,
                folder=command.folder,
                limit_s=command.timeout_s,
            )
        except RemoteError as error:
            advice = "If the scheduler's commands are on another machine, name it as the site's `login`."
            raise SiteError(f"{self.host}: {error}. {advice}") from None
        return CommandResult(reply["code"], reply["stdout"], reply["stderr"])

    async def run(
        self,
        argv: Sequence[str],
        *,
        stdin: str = "",
        env: EnvChanges | None = None,
        folder: str | None = None,
        timeout_s: float = _TIMEOUT_S,
    ) -> CommandResult:
        """Short for `execute` of such a Command."""
        return await self.execute(Command(argv, stdin, env or {}, folder, timeout_s))

    async def output(self, argv: Sequence[str], *, env: EnvChanges | None = None) -> str:
        """What an optional command prints. Nothing if it fails, or is not installed."""
        try:
            result = await self.run(argv, env=env)
        except ConnectionLostError:
            raise
        except SiteError:
            return ""
        return result.stdout if result.code == 0 else ""

    async def read(self, paths: Collection[str], most_bytes: int = 1 << 20) -> dict[str, str]:
        """The ends of those of these files that exist."""
        return await self.relay.ask(requests.read_tails, paths=list(paths), most_bytes=most_bytes)

    async def fetch(self, url: str, timeout_s: float = _TIMEOUT_S) -> tuple[int, str]:
        """A GET from there: the status and the body, or 0 and the reason why there was no answer."""
        status, body = await self.relay.ask(requests.fetch, url=url, limit_s=timeout_s)
        return status, body
