"""The functions of `manifests`, for a tree on a host that has only `sh`."""

import hashlib
import os
import re
import time
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from benchyard.agent.files.file_copy import ChangedError, Entry, Piece
from benchyard.agent.protocol import folders
from benchyard.agent.rules.quoting import quote
from benchyard.runtime.shell_only.channel import Channel

PIECE_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 14
_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

# Each prints three fields for a path, with a NUL after each: its kind, the path, and lines that describe it.
FUNCTIONS = r"""
command -v sha256sum >/dev/null && sum=sha256sum || sum=cksum
describe() {
  if [ -f "$1" ] && [ -r "$1" ]; then
    printf 'file\0%s\0' "$1"; date -r "$1" +%s.%N || echo 0; $sum <"$1" || echo; ls -dnL "$1"; printf '\0'
  else printf 'unreadable\0%s\0\0' "$1"; fi 2>/dev/null
}
walk() {
  printf 'folder\0%s\0\0' "$1"
  for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    if [ -h "$path" ]; then printf 'link\0%s\0' "$path"; readlink "$path"; printf '\0'
    elif [ -d "$path" ] && [ -r "$path" ] && [ -x "$path" ]; then walk "$path"
    elif [ -d "$path" ] || [ -f "$path" ]; then describe "$path"; fi
  done
}
"""


class Cksum:
    """POSIX's CRC is zlib's with the bits in the other order, over the bytes and then their number."""

    def __init__(self) -> None:
        self._crc = 0xFFFFFFFF
        self._size = 0

    def update(self, data: bytes) -> None:
        self._crc = zlib.crc32(data.translate(_REVERSED), self._crc)
        self._size = self._size + len(data)

    def hexdigest(self) -> str:
        """In decimal all the same, as `cksum` prints it."""
        size = self._size.to_bytes((self._size.bit_length() + 7) // 8, "little")
        return str(int(f"{zlib.crc32(size.translate(_REVERSED), self._crc):032b}"[::-1], 2))


def extract(path: str, offset: int, length: int) -> tuple[str, slice]:
    """A command that prints these bytes of a file among others, and where they are. Not every `tail` seeks."""
    skip, start = divmod(offset, _BLOCK_BYTES)
    count = -(-(start + length) // _BLOCK_BYTES)
    command = f"dd if={quote(path)} bs={_BLOCK_BYTES} skip={skip} count={count} 2>/dev/null || :"
    return command, slice(start, start + length)


def _is_log(path: str) -> bool:
    return folders.is_log(os.path.basename(path))


def _inside(top: str, name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise ValueError(f"{name} would lie outside {top}")
    return f"{top}/{name}" if name else top


class Files:
    """The `withheld` folders may hold secrets that we do not know and so cannot mask. They are not given out."""

    def __init__(self, channel: Channel, has_sha256: bool) -> None:
        self._channel = channel
        self._has_sha256 = has_sha256
        self._arriving: dict[str, tuple[Any, Cksum]] = {}
        self.withheld: set[str] = set()

    async def _entries(self, script: str) -> list[Entry]:
        """With whole paths, and the host's own kind of checksum."""
        fields = os.fsdecode(await self._channel.run(script)).split("\0")
        entries = []
        for kind, path, text in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
            if kind != "file":
                entries.append(Entry(path, kind, content=text.removesuffix("\n")))
            elif found := re.match(r"(\d+(?:\.\d+)?).*\n(\w*).*\n.(\S{9})\S* +\d+ +\d+ +\d+ +(\d+) ", text):
                mode = sum(0o400 >> at for at, letter in enumerate(found[3]) if letter not in "-ST")
                entries.append(Entry(path, kind, int(found[4]), mode, float(found[1]), found[2]))
            else:
                entries.append(Entry(path, "unreadable"))
        return entries

    async def _fetch(self, pieces: Sequence[tuple[str, int, int]]) -> list[bytes]:
        """Ranges of files, each given by its path, offset and length."""
        between = os.urandom(12).hex()
        extracts = [extract(*piece) for piece in pieces]
        script = "\n".join(f"{command}; printf %s {between}" for command, _ in extracts)
        blocks = (await self._channel.run(script or ":")).split(between.encode())
        return [block[place] for block, (_, place) in zip(blocks, extracts, strict=False)]

    async def _content(self, entry: Entry) -> str:
        """A file's checksum as `manifests` has it. Where the host cannot tell that, the file is read once more."""
        if self._has_sha256:
            return entry.content[:32]
        ours = hashlib.sha256()
        theirs = Cksum()
        for offset in range(0, entry.size, PIECE_BYTES):
            (data,) = await self._fetch([(entry.path, offset, min(PIECE_BYTES, entry.size - offset))])
            theirs.update(data)
            ours.update(data)
        if theirs.hexdigest() != entry.content:
            raise ChangedError(f"{entry.path} changed while it was being copied")
        return ours.hexdigest()[:32]

    async def listing(self, top: str) -> list[Entry]:
        script = 'if [ -d "$top" ]; then walk "$top"; elif [ -e "$top" ]; then describe "$top"; fi'
        found = [] if top in self.withheld else await self._entries(f"top={quote(top)}; {script}")
        if not found:
            raise FileNotFoundError(f"{top}: No such file or directory")
        entries = []
        for entry in found:
            if entry.kind == "file":
                entry = entry._replace(content=await self._content(entry))
            entries.append(entry._replace(path=entry.path[len(top) + 1 :]))
        return entries

    async def newest_change(self, top: str) -> float | None:
        """See `folders.newest_change`. None if there is no such folder."""
        found = await self._entries(f"sum=echo; [ ! -d {quote(top)} ] || walk {quote(top)}")
        own = [e.mtime for e in found if not _is_log(e.path) and not folders.is_marker(os.path.basename(e.path))]
        return max(own, default=0.0) if found else None

    async def _unlike(self, wanted: dict[str, Entry]) -> list[str]:
        script = "".join(f"[ ! -f {quote(path)} ] || describe {quote(path)}\n" for path in wanted)
        alike = set()
        for found in await self._entries(script or ":"):
            entry = wanted[found.path]
            if (found.kind, found.size) == ("file", entry.size) and await self._content(found) == entry.content:
                alike.add(found.path)
                if (found.mode ^ entry.mode) & 0o100:
                    wanted[found.path] = entry._replace(kind="mode")
        return [path for path in wanted if path not in alike]

    async def differing(self, top: str, entries: Iterable[Sequence[Any]]) -> list[str]:
        return await self._unlike({_inside(top, fields[0]): Entry(*fields) for fields in entries})

    async def lacking(self, top: str, entries: Iterable[Sequence[Any]], index: str | None) -> list[int]:
        """No `index` is kept, so a file that the host has under another name is sent again."""
        paths = [(_inside(top, fields[0]), Entry(*fields)) for fields in entries]
        needed = {path if entry.kind == "folder" else os.path.dirname(path) for path, entry in paths}
        lines = [f"[ ! -h {quote(path)} ] || rm {quote(path)} || exit" for path, entry in paths if entry.path]
        lines += [f"[ -d {quote(path)} ] || mkdir -p {quote(path)} || exit" for path in sorted(needed)]
        links = [(quote(entry.content), quote(path)) for path, entry in paths if entry.kind == "link" and entry.path]
        lines += [f"[ -e {path} ] || ln -s -- {target} {path} || [ -h {path} ] || exit" for target, path in links]
        await self._channel.run("\n".join(lines) or ":")
        files = {path: entry for path, entry in paths if entry.kind == "file"}
        unlike = set(await self._unlike(files))
        if modes := [
            f"chmod {e.mode & 0o777 | 0o400:o} {quote(path)}" for path, e in files.items() if e.kind == "mode"
        ]:
            await self._channel.run("\n".join(modes))
        return [position for position, (path, _) in enumerate(paths) if path in unlike]

    async def read(self, top: str, pieces: Iterable[Piece]) -> bytes:
        wanted = [(_inside(top, fields[0]), offset, length) for fields, offset, length in pieces]
        blocks = await self._fetch(wanted)
        # A file that has shrunk fails its checksum.
        return b"".join(block.ljust(length) for block, (_, _, length) in zip(blocks, wanted, strict=True))

    async def peek(self, path: str, offset: int) -> bytes:
        """What a log has gained. A link gives nothing, since it may lead anywhere."""
        if os.path.dirname(path) in self.withheld:
            return b""
        command, place = extract(path, offset, PIECE_BYTES)
        return (await self._channel.run(f"[ -h {quote(path)} ] || {command}"))[place]

    async def write(self, top: str, pieces: Sequence[Piece], data: bytes, token: str, index: str | None) -> None:
        """A file takes its name only once the host has found its checksum right."""
        position = 0
        lines = []
        for fields, offset, length in pieces:
            entry = Entry(*fields)
            path = _inside(top, fields[0])
            if not offset:
                self._arriving[token] = hashlib.sha256(), Cksum()
            ours, crc = self._arriving[token]
            for checksum in (ours,) if self._has_sha256 else (ours, crc):
                checksum.update(data[position : position + length])
            lines += [f"part={quote(f'{os.path.dirname(path)}/.partial-{token}')}"]
            cut = f'tail -c +{position + 1} "$batch" | head -c {length}' if pieces[1:] else 'cat "$batch"'
            lines += [f'{cut} {">>" if offset else ">"}"$part" || exit']
            position += length
            if offset + length == entry.size:
                del self._arriving[token]
                if ours.hexdigest()[:32] != entry.content:
                    await self._channel.run(f"rm -f {quote(f'{os.path.dirname(path)}/.partial-{token}')}")
                    raise ChangedError(f"{entry.path or os.path.basename(path)} changed while it was being copied")
                stamp = time.strftime("%Y%m%d%H%M.%S", time.gmtime(entry.mtime))
                lines += [
                    f'set -- $($sum <"$part"); [ "$1" = {(ours if self._has_sha256 else crc).hexdigest()} ] ||',
                    f"  {{ printf '%s was damaged on its way' {quote(path)} >&2; exit 1; }}",
                    f'chmod {entry.mode & 0o777 | 0o400:o} "$part" && TZ=UTC0 touch -t {stamp} "$part" &&',
                    f'  mv -f "$part" {quote(path)} || exit',
                ]
        folder = os.path.dirname(_inside(top, pieces[0][0][0]))
        start = [
            f"batch={quote(f'{folder}/.partial-{token}-batch')} part={quote(f'{folder}/.partial-{token}')}",
            """trap 'rm -f "$batch" "$part"' EXIT""",
            f'{self._channel.receive(len(data))} | {{ cat >"$batch" || {{ cat >/dev/null; exit 1; }}; }} || exit',
            f'[ $(wc -c <"$batch") = {len(data)} ] || {{ echo "the stream was cut" >&2; exit 1; }}',
        ]
        await self._channel.run("\n".join([*start, *lines, "part=$batch"]), data)
