"""A command's output as it comes, in bounded memory."""

_LONGEST_LINE = 1 << 20


class BoundedStream:
    """The beginning and the end of a stream, `room` bytes in all."""

    def __init__(self, room: int) -> None:
        self._data = bytearray()
        self._room = room
        self._left_out = 0

    def add(self, data: bytes) -> None:
        self._data += data
        if (excess := len(self._data) - self._room) > 0:
            del self._data[self._room // 2 : self._room // 2 + excess]
            self._left_out += excess

    def text(self) -> str:
        gap = f"\n[{self._left_out:,} bytes left out]\n".encode() if self._left_out else b""
        return (self._data[: self._room // 2] + gap + self._data[self._room // 2 :]).decode(errors="replace")


class LineSplitter:
    """Cuts a stream into lines, without their ends. One of over a megabyte comes in pieces."""

    def __init__(self) -> None:
        self._begun = b""

    def add(self, data: bytes) -> list[str]:
        *whole, self._begun = (self._begun + data).split(b"\n")
        lines = [line.removesuffix(b"\r").decode(errors="replace") for line in whole]
        return lines + self.rest() if len(self._begun) > _LONGEST_LINE else lines

    def rest(self) -> list[str]:
        begun = self._begun
        self._begun = b""
        return [begun.decode(errors="replace")] if begun else []
