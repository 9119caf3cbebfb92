"""The relay's requests about files, for a host that has only `sh`. See `agent.files.file_copy` for the model."""

import math
import os
import re
import stat
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchyard.agent.files.file_copy import ChangedError, Entry
from benchyard.agent.protocol import folders
from benchyard.agent.rules.quoting import quote
from benchyard.runtime.shell_only.channel import ShellChannel
from benchyard.runtime.shell_only.checksums import CONTENT_DIGITS, FileChecksums

PIECE_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 14

# Each prints three fields for a path, with a NUL after each: its kind, the path, and lines that describe it.
FILE_FUNCTIONS = r"""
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
# The three lines that `describe` prints of a file: from `date`, from the checksum's program, and from `ls`.
_DESCRIPTION = re.compile(
    r"(?P<mtime>\d+(?:\.\d+)?).*\n(?P<checksum>\w*).*\n.(?P<permissions>\S{9})\S* +\d+ +\d+ +\d+ +(?P<size>\d+) "
)

Rows = Sequence[Sequence[Any]]  # entries or pieces, as a request has them


class _Range(NamedTuple):
    """Some bytes of a file."""

    path: str
    offset: int
    length: int


class _FileDifferences(NamedTuple):
    """How the files on a host differ from those that are wanted, by their paths."""

    lacking: list[str]  # not there with the same content
    wrong_mode: list[str]  # there, but executable when they should not be, or the other way round


def extract(path: str, offset: int, length: int) -> tuple[str, slice]:
    """A command that prints these bytes of a file among others, and where they are. Not every `tail` seeks."""
    skip, start = divmod(offset, _BLOCK_BYTES)
    count = math.ceil((start + length) / _BLOCK_BYTES)
    command = f"dd if={quote(path)} bs={_BLOCK_BYTES} skip={skip} count={count} 2>/dev/null || :"
    return command, slice(start, start + length)


def _inside(top: str, name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise ValueError(f"{name} would lie outside {top}")
    return f"{top}/{name}" if name else top


def _parse_entry(kind: str, path: str, description: str) -> Entry:
    if kind != "file":
        return Entry(path, kind, content=description.removesuffix("\n"))
    found = _DESCRIPTION.match(description)
    if not found:
        return Entry(path, "unreadable")
    # S and T stand for a special bit on a file that cannot be executed.
    mode = sum(stat.S_IRUSR >> place for place, letter in enumerate(found["permissions"]) if letter not in "-ST")
    return Entry(path, kind, int(found["size"]), mode, float(found["mtime"]), found["checksum"])


def _octal_mode(entry: Entry) -> str:
    """A copy can always be read by its owner."""
    return f"{entry.mode & 0o777 | stat.S_IRUSR:o}"


def _partial_file(path: str, token: str) -> str:
    return f"{os.path.dirname(path)}/.partial-{token}"


class ShellFiles:
    """Lists, reads and writes files through a host's `sh`."""

    def __init__(self, channel: ShellChannel, has_sha256: bool) -> None:
        # Folders that may hold secrets which we do not know, and so cannot mask. They are not given out.
        self.withheld: set[str] = set()
        self._channel = channel
        self._has_sha256 = has_sha256
        self._arriving: dict[str, FileChecksums] = {}  # by the copy's token

    # Listing.

    async def _entries(self, script: str) -> list[Entry]:
        """What a script describes, with whole paths and the host's own kind of checksum."""
        fields = (await self._channel.text(script)).split("\0")
        return list(map(_parse_entry, fields[::3], fields[1::3], fields[2::3]))

    async def _content(self, entry: Entry) -> str:
        """A file's checksum in our own form. Where the host cannot compute that, the file is read once more."""
        if self._has_sha256:
            return entry.content[:CONTENT_DIGITS]
        checksums = FileChecksums(host_has_sha256=False)
        for offset in range(0, entry.size, PIECE_BYTES):
            (data,) = await self._fetch([_Range(entry.path, offset, min(PIECE_BYTES, entry.size - offset))])
            checksums.update(data)
        if checksums.on_host() != entry.content:
            raise ChangedError(f"{entry.path} changed while it was being copied")
        return checksums.ours()

    async def list_files(self, *, top: str) -> list[Entry]:
        script = 'if [ -d "$top" ]; then walk "$top"; elif [ -e "$top" ]; then describe "$top"; fi'
        found = [] if top in self.withheld else await self._entries(f"top={quote(top)}; {script}")
        if not found:
            raise FileNotFoundError(f"{top}: No such file or directory")
        entries = []
        for entry in found:
            content = await self._content(entry) if entry.kind == "file" else entry.content
            entries.append(entry._replace(path=entry.path[len(top) + 1 :], content=content))
        return entries

    async def newest_change(self, top: str) -> float | None:
        """When a file other than a log or a marker was last written. None if there is no such folder."""
        found = await self._entries(f"sum=echo; [ ! -d {quote(top)} ] || walk {quote(top)}")
        if not found:
            return None
        newest = 0.0
        for entry in found:
            name = os.path.basename(entry.path)
            if not folders.is_log(name) and not folders.is_marker(name):
                newest = max(newest, entry.mtime)
        return newest

    # Comparing.

    async def _compare(self, wanted: dict[str, Entry]) -> _FileDifferences:
        script = "".join(f"[ ! -f {quote(path)} ] || describe {quote(path)}\n" for path in wanted)
        alike = set()
        wrong_mode = []
        for found in await self._entries(script or ":"):
            entry = wanted[found.path]
            if found.kind == "file" and found.size == entry.size and await self._content(found) == entry.content:
                alike.add(found.path)
                if found.mode & stat.S_IXUSR != entry.mode & stat.S_IXUSR:
                    wrong_mode.append(found.path)
        return _FileDifferences([path for path in wanted if path not in alike], wrong_mode)

    async def differing_files(self, *, top: str, entries: Rows) -> list[str]:
        wanted = (Entry(*fields) for fields in entries)
        return (await self._compare({_inside(top, entry.path): entry for entry in wanted})).lacking

    async def lacking_files(self, *, top: str, entries: Rows, index: str | None) -> list[int]:
        """No `index` is kept, so a file that the host has under another name is sent again."""
        wanted = [Entry(*fields) for fields in entries]
        by_path = {_inside(top, entry.path): entry for entry in wanted}
        await self._make_folders_and_links(by_path)
        files = {path: entry for path, entry in by_path.items() if entry.kind == "file"}
        comparison = await self._compare(files)
        if comparison.wrong_mode:
            lines = [f"chmod {_octal_mode(files[path])} {quote(path)}" for path in comparison.wrong_mode]
            await self._channel.run("\n".join(lines))
        lacking = set(comparison.lacking)
        return [position for position, entry in enumerate(wanted) if _inside(top, entry.path) in lacking]

    async def _make_folders_and_links(self, entries: dict[str, Entry]) -> None:
        """Old links go first, so that nothing is written through one. The top itself may be a link."""
        below_top = {quote(path): entry for path, entry in entries.items() if entry.path}
        needed = {path if entry.kind == "folder" else os.path.dirname(path) for path, entry in entries.items()}
        lines = [f"[ ! -h {path} ] || rm {path} || exit" for path in below_top]
        lines += [f"[ -d {quote(path)} ] || mkdir -p {quote(path)} || exit" for path in sorted(needed)]
        for path, entry in below_top.items():
            if entry.kind == "link":
                lines.append(f"[ -e {path} ] || ln -s -- {quote(entry.content)} {path} || [ -h {path} ] || exit")
        await self._channel.run("\n".join(lines) or ":")

    # Reading.

    async def _fetch(self, ranges: Sequence[_Range]) -> list[bytes]:
        separator = os.urandom(12).hex()
        extracts = [extract(*wanted) for wanted in ranges]
        script = "\n".join(f"{command}; printf %s {separator}" for command, _ in extracts)
        blocks = (await self._channel.run(script or ":")).split(separator.encode())
        return [block[place] for block, (_, place) in zip(blocks, extracts, strict=False)]

    async def read_pieces(self, *, top: str, pieces: Rows) -> bytes:
        ranges = [_Range(_inside(top, Entry(*fields).path), offset, length) for fields, offset, length in pieces]
        blocks = await self._fetch(ranges)
        # A file that has shrunk is padded, and then fails its checksum.
        return b"".join(block.ljust(wanted.length) for block, wanted in zip(blocks, ranges, strict=True))

    async def peek(self, *, path: str, offset: int) -> bytes:
        """What a log has gained. A link gives nothing, since it may lead anywhere."""
        if os.path.dirname(path) in self.withheld:
            return b""
        command, place = extract(path, offset, PIECE_BYTES)
        return (await self._channel.run(f"[ -h {quote(path)} ] || {command}"))[place]

    # Writing.

    async def write_pieces(self, *, top: str, pieces: Rows, token: str, index: str | None, data: bytes = b"") -> None:
        """The data lands in one file, `$batch`, from which each piece is added to its own file, `$part`."""
        first_entry = Entry(*pieces[0][0])
        lines = self._receive_batch(_partial_file(_inside(top, first_entry.path), token), len(data))
        position = 0
        for fields, offset, length in pieces:
            entry = Entry(*fields)
            path = _inside(top, entry.path)
            if offset == 0:
                self._arriving[token] = FileChecksums(self._has_sha256)
            self._arriving[token].update(data[position : position + length])
            cut = f'tail -c +{position + 1} "$batch" | head -c {length}' if len(pieces) > 1 else 'cat "$batch"'
            redirection = ">>" if offset else ">"
            lines += [f"part={quote(_partial_file(path, token))}", f'{cut} {redirection}"$part" || exit']
            position += length
            if offset + length == entry.size:
                lines += await self._finish_file(entry, path, token)
        # A file that is not whole yet must survive the trap.
        lines.append("part=$batch")
        await self._channel.run("\n".join(lines), data)

    def _receive_batch(self, partial_file: str, size: int) -> list[str]:
        return [
            f"batch={quote(f'{partial_file}-batch')} part={quote(partial_file)}",
            """trap 'rm -f "$batch" "$part"' EXIT""",
            f'{self._channel.receive(size)} | {{ cat >"$batch" || {{ cat >/dev/null; exit 1; }}; }} || exit',
            f'[ $(wc -c <"$batch") = {size} ] || {{ echo "the stream was cut" >&2; exit 1; }}',
        ]

    async def _finish_file(self, entry: Entry, path: str, token: str) -> list[str]:
        """The `sh` that gives a file its name, once the host has found its checksum right."""
        checksums = self._arriving.pop(token)
        if checksums.ours() != entry.content:
            await self._channel.run(f"rm -f {quote(_partial_file(path, token))}")
            raise ChangedError(f"{entry.path or os.path.basename(path)} changed while it was being copied")
        stamp = time.strftime("%Y%m%d%H%M.%S", time.gmtime(entry.mtime))
        return [
            f'set -- $($sum <"$part"); [ "$1" = {checksums.on_host()} ] ||',
            f"  {{ printf '%s was damaged on its way' {quote(path)} >&2; exit 1; }}",
            f'chmod {_octal_mode(entry)} "$part" && TZ=UTC0 touch -t {stamp} "$part" &&',
            f'  mv -f "$part" {quote(path)} || exit',
        ]
