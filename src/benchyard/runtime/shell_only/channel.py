"""Scripts go to a host's `sh`, one at a time, and what they print comes back."""

import asyncio
import os

from benchyard.transport.carrier import Carrier
from benchyard.transport.relay import ConnectionLostError, RemoteError

_PATIENCE_S = 3600.0  # a checksum of a large file is silent for long
_KINDS = {"No space left": "full", "quota exceeded": "full", "No such file": FileNotFoundError.__name__}


class Channel:
    """`carrier` is a connection to `sh` that has not been booted."""

    def __init__(self, carrier: Carrier, host: str) -> None:
        self._carrier = carrier
        self._host = host
        self._mark = os.urandom(12).hex()
        self._unread = bytearray()
        self._turn = asyncio.Lock()
        self.broken: ConnectionLostError | None = None

    async def open(self, functions: str) -> None:
        """Whatever a banner or a start-up file prints comes before the mark, and is passed over."""
        self._carrier.write(f"exec 3<&0 4>&1\n{functions}\nprintf %s {self._mark}\n".encode())
        await self._part(_PATIENCE_S)

    def receive(self, size: int) -> str:
        """A command that prints the `data` of its request, which must be read to the end, or `sh` would run it."""
        # sh reads ahead, so the data is sent only when it is asked for.
        return f"{{ printf %s {self._mark} >&4; head -c {size} <&3 || kill -9 $$; }}"

    async def run(self, script: str, data: bytes | None = None, patience_s: float = _PATIENCE_S) -> bytes:
        """Raises RemoteError if the script fails. With `data`, it must begin with `receive`. Never to be cancelled."""
        # Being one command, a request that is cut short is not begun.
        request = f"said=$( {{ {script}\n}} 2>&1 >&4 </dev/null ); "
        request += f"printf '%s%s %s%s' {self._mark} $? \"$said\" {self._mark}\n"
        async with self._turn:
            if self.broken:
                raise self.broken
            self._carrier.write(os.fsencode(f"{{ {request}}}\n"))
            if data is not None:
                await self._part(patience_s)
                self._carrier.write(data)
            printed = await self._part(patience_s)
            status, _, said = (await self._part(patience_s)).decode(errors="replace").partition(" ")
        if status != "0":
            kind = next((kind for words, kind in _KINDS.items() if words in said), None)
            raise RemoteError({"fault": said.strip().rpartition("\n")[2] or f"sh ended with {status}", "kind": kind})
        return printed

    async def _part(self, patience_s: float) -> bytes:
        """What comes before the next mark. A stream that ends sooner gives nothing."""
        mark = self._mark.encode()
        searched = 0
        while (end := self._unread.find(mark, searched)) < 0:
            searched = max(0, len(self._unread) - len(mark))
            try:
                async with asyncio.timeout(patience_s):
                    data = await self._carrier.output.read(1 << 20)
            except (TimeoutError, OSError):
                self.broken = ConnectionLostError(f"{self._host}: it has stopped answering")
                raise self.broken from None
            if not data:
                self.broken = await self._carrier.explain_end()
                raise self.broken
            self._unread += data
        part = bytes(self._unread[:end])
        del self._unread[: end + len(mark)]
        return part
