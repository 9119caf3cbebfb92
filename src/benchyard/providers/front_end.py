"""The machine where a scheduler's commands run: this one, or a login node."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchyard.errors import SiteError
from benchyard.transport.relay import ConnectionLostError, Relay, RemoteError


@dataclass(frozen=True)
class CommandResult:
    """`code` is None for a command that was ended at its time limit."""

    code: int | None
    stdout: str
    stderr: str

    @property
    def words(self) -> str:
        """What it said, on one line."""
        lines = dict.fromkeys(filter(None, map(str.strip, (self.stderr.strip() or self.stdout).splitlines())))
        return "; ".join(lines)[-600:] or ("it did not answer" if self.code is None else f"exit code {self.code}")


class FrontEnd:
    """Any call raises ConnectionLostError once the connection has ended. `environment` is what commands start from."""

    def __init__(self, relay: Relay, host: str, user: str, environment: dict[str, str]) -> None:
        self.relay = relay
        self.host = host
        self.user = user
        self.environment = environment

    @classmethod
    async def open(cls, relay: Relay, host: str) -> "FrontEnd":
        return cls(relay, host, **await relay.ask("front", function="login", arguments={}))

    async def run(
        self,
        argv: Sequence[str],
        *,
        stdin: str = "",
        env: Mapping[str, str | None] | None = None,
        folder: str | None = None,
        timeout_s: float = 60,
    ) -> CommandResult:
        """`env` changes the environment, where None removes a variable. `folder` is also given as $PWD."""
        try:
            reply = await self._call("execute", argv=argv, stdin=stdin, env=env or {}, folder=folder, limit_s=timeout_s)
        except RemoteError as error:
            advice = "If the scheduler's commands are on another machine, name it as the site's `login`."
            raise SiteError(f"{self.host}: {error}. {advice}") from None
        return CommandResult(*reply)

    async def output(self, argv: Sequence[str], *, env: Mapping[str, str | None] | None = None) -> str:
        """What an optional command prints. Nothing if it fails, or is not installed."""
        try:
            done = await self.run(argv, env=env)
        except ConnectionLostError:
            raise
        except SiteError:
            return ""
        return done.stdout if done.code == 0 else ""

    async def read(self, paths: Collection[str], most_bytes: int = 1 << 20) -> dict[str, str]:
        """The ends of those of these files that exist."""
        found: dict[str, str] = await self._call("read", paths=list(paths), most_bytes=most_bytes)
        return found

    async def fetch(self, url: str, timeout_s: float = 60) -> tuple[int, str]:
        """A GET from there: the status and the body, or 0 and the reason why there was no answer."""
        status, body = await self._call("fetch", url=url, limit_s=timeout_s)
        return status, body

    async def _call(self, function: str, **arguments: Any) -> Any:
        return await self.relay.ask("front", function=function, arguments=arguments)
