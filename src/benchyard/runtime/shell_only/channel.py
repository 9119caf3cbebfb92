"""Scripts go to a host's `sh`, one at a time, and what they print comes back."""

import asyncio
import os

from benchyard.transport.carrier import Carrier
from benchyard.transport.relay import ConnectionLostError, RemoteError

_TIMEOUT_S = 3600.0  # of silence. A checksum of a large file prints nothing for long
_READ_BYTES = 1 << 20
# What a failed script has printed, and the kind of RemoteError that it stands for.
_ERROR_KINDS = {"No space left": "full", "quota exceeded": "full", "No such file": FileNotFoundError.__name__}
# sshd learns that we gave a connection up during a network fault only when it sends something. Until then `sh` stays.
_HEARTBEAT = """\
( trap 'kill $! 2>/dev/null; exit' TERM
  while kill -0 $$ 2>/dev/null && echo >&2; do sleep 5 2>/dev/null & wait $!; done ) </dev/null >/dev/null &
trap "kill $! 2>/dev/null" EXIT
"""


class ShellChannel:
    """Runs scripts in the `sh` at the end of a carrier. A random mark ends each part of an answer."""

    def __init__(self, carrier: Carrier) -> None:
        self.broken: ConnectionLostError | None = None  # why no more scripts can be run
        self._carrier = carrier
        self._mark = os.urandom(12).hex()
        self._unread = bytearray()
        self._one_at_a_time = asyncio.Lock()

    async def open(self, functions: str) -> None:
        """Define these functions for all scripts. Descriptors 3 and 4 keep the shell's own input and output."""
        self._carrier.write(f"{_HEARTBEAT}exec 3<&0 4>&1\n{functions}\nprintf %s {self._mark}\n".encode())
        await self._read_to_mark(_TIMEOUT_S)

    def receive(self, size: int) -> str:
        """A command that prints the `data` of its script. All of that must be read, or `sh` would run it."""
        # sh reads ahead, so the data is sent only when it is asked for.
        return f"{{ printf %s {self._mark} >&4; head -c {size} <&3 || kill -9 $$; }}"

    async def text(self, script: str) -> str:
        return os.fsdecode(await self.run(script))

    async def run(self, script: str, data: bytes | None = None, timeout_s: float = _TIMEOUT_S) -> bytes:
        """What the script prints. Raises RemoteError if it fails. With `data`, it must use `receive` first.

        It must never be cancelled, as the next script would then get this one's answer.
        """
        # Being one command, a request that is cut short is not begun.
        request = f"said=$( {{ {script}\n}} 2>&1 >&4 </dev/null ); "
        request += f"printf '%s%s %s%s' {self._mark} $? \"$said\" {self._mark}\n"
        async with self._one_at_a_time:
            if self.broken:
                raise self.broken
            self._carrier.write(os.fsencode(f"{{ {request}}}\n"))
            if data is not None:
                await self._read_to_mark(timeout_s)
                self._carrier.write(data)
            printed = await self._read_to_mark(timeout_s)
            outcome = await self._read_to_mark(timeout_s)
        status, _, errors = outcome.decode(errors="replace").partition(" ")
        if status != "0":
            kind = next((kind for words, kind in _ERROR_KINDS.items() if words in errors), None)
            raise RemoteError(errors.strip().rpartition("\n")[2] or f"sh ended with {status}", kind)
        return printed

    async def _read_to_mark(self, timeout_s: float) -> bytes:
        mark = self._mark.encode()
        end = self._unread.find(mark)
        while end < 0:
            searched = max(0, len(self._unread) - len(mark))
            self._unread += await self._read_more(timeout_s)
            end = self._unread.find(mark, searched)
        part = bytes(self._unread[:end])
        del self._unread[: end + len(mark)]
        return part

    async def _read_more(self, timeout_s: float) -> bytes:
        try:
            async with asyncio.timeout(timeout_s):
                data = await self._carrier.output.read(_READ_BYTES)
        except (TimeoutError, OSError):
            self.broken = ConnectionLostError(f"{self._carrier.host}: it has stopped answering")
            raise self.broken from None
        if not data:
            self.broken = await self._carrier.explain_end()
            raise self.broken
        return data
