"""Overwriting secrets in an attempt's folder with `*`, and putting them back for those who have the values.

Each pass over a folder leaves a note there, which says which piece of which secret stood where. A note knows a file by
its name and its masked content, so it still applies when the file has moved within the folder, and not when the file
has been rewritten. It holds no value, only a short check by which a changed value is told from the one that was masked.
"""

from __future__ import annotations

import bisect
import codecs
import contextlib
import functools
import json
import os
import re
import stat
from typing import TYPE_CHECKING, Any, Dict, Iterator, List, Mapping, Tuple, TypedDict

from ..protocol import folders
from .secrets import SecretPiece, Secrets

_BLOCK_BYTES = 1 << 20
_CONTROL_BYTE = rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]"
_CHECK_ROUNDS = 10_000  # makes it slow to try values against a check
_CHECK_BYTES = 3  # enough to tell two values apart, and too few to single out a value of any length
_START_NOTE = f"{folders.MASK_NOTE}start-"
_SALT = os.urandom(8).hex()

# Bytes, each with the ascending offsets in a file at which they go.
Patches = List[Tuple[bytes, List[int]]]
# The ascending offsets at which each piece of a secret stands in a file.
_Places = Dict[SecretPiece, List[int]]

if TYPE_CHECKING:

    class _NotedPiece(TypedDict):
        """Where one piece of a secret stood."""

        piece: dict[str, Any]  # the fields of a SecretPiece
        offsets: list[int]

    class _NotedFile(TypedDict):
        """What a note says of one file."""

        path: str  # relative to the attempt's folder
        size: int
        sha256: str  # of its first `size` bytes, masked
        places: list[_NotedPiece]

    class _Note(TypedDict):
        """The note of one pass."""

        salt: str
        checks: dict[str, str]  # for each secret that was found
        files: list[_NotedFile]


class UnmaskingError(ValueError):
    """What was masked cannot be put back. The text completes the sentence "The file holds ..."."""


def mask_folder(folder: str, secrets: Secrets, logs_only: bool = False, is_checkpoint: bool = False) -> list[str]:
    """Mask the logs and text files in a folder. Returns the files that could not be masked.

    Raises OSError if the note cannot be written, but masks the files all the same. Of a checkpoint it then masks only
    the logs, since the next attempt could not get the other files back. That attempt masks them when it ends.
    """
    paths = list(_files(folder))
    if logs_only:
        paths = [path for path in paths if _is_log(folder, path)]
    found: dict[str, _Places] = {}
    noted_files = []
    failed = []
    for path in paths:
        try:
            places = _places(path, secrets, skip_binary=not _is_log(folder, path))
            if places:
                found[path] = places
                noted_files.append(_describe_file(folder, path, places))
        except FileNotFoundError:
            continue
        except OSError:
            failed.append(path)
    try:
        # An empty note says that any `*` in the output is the command's own.
        if noted_files or (paths and not _note_paths(folder)):
            _write_note(folder, noted_files, secrets)
    except OSError:
        if is_checkpoint:
            found = {path: places for path, places in found.items() if folders.is_log(os.path.basename(path))}
        raise
    finally:
        for path, places in found.items():
            try:
                overwrite(path, _stars(places))
            except OSError:
                failed.append(path)
    return failed


def mask_abandoned(folder: str, secrets: Secrets, logs_only: bool = False, is_checkpoint: bool = False) -> None:
    """Mask the folder of an attempt whose worker is gone. Errors are ignored, as no event can report them."""
    if secrets.values:
        with contextlib.suppress(OSError):
            mask_folder(folder, secrets, logs_only, is_checkpoint)


def mask_log(path: str, secrets: Secrets) -> None:
    """Mask a log that is never judged, and leave no note."""
    with contextlib.suppress(OSError):
        overwrite(path, _stars(_places(path, secrets, skip_binary=False)))


def note_start(folder: str, rank: int, values: Mapping[str, str]) -> str:
    """Leave checks of the values that an attempt gets, for whoever masks it if it is killed. Returns the file."""
    path = os.path.join(folder, f"{_START_NOTE}{rank}")
    checks = {name: _check(value, _SALT) for name, value in values.items()}
    folders.write(path, json.dumps({"salt": _SALT, "checks": checks}).encode())
    return path


def had_other_values(folder: str, values: Mapping[str, str]) -> bool:
    """Whether a killed attempt had another value for one of these secrets, so that masking would miss it."""
    for name in os.listdir(folder):
        if name.startswith(_START_NOTE):
            with contextlib.suppress(OSError, ValueError, LookupError), folders.open_without_following(
                os.path.join(folder, name)
            ) as file:
                note = json.load(file)
                for secret in values:
                    if secret in note["checks"] and _check(values[secret], note["salt"]) != note["checks"][secret]:
                        return True
    return False


def remove_unmasked(folder: str, logs_only: bool) -> None:
    """Remove the logs and text files of an attempt whose secrets are not known."""
    for path in list(_files(folder)):
        with contextlib.suppress(OSError):
            if _is_log(folder, path) or (not logs_only and not _is_binary(path)):
                os.unlink(path)


def unmask_checkpoint(folder: str, secrets: Secrets) -> None:
    """Give the files of a checkpoint their content back. Logs stay masked. Raises UnmaskingError."""
    notes = MaskNotes(folder)
    patches: dict[str, Patches] = {}
    for path in notes.candidates():
        if not folders.is_log(os.path.basename(path)):
            try:
                patches[path] = notes.patches(path, secrets)
            except UnmaskingError as error:
                name = os.path.relpath(path, folder)
                advice = "Export the earlier value and use --retry-failed, or begin anew with --fresh"
                raise UnmaskingError(f"the checkpoint's file {name} holds {error}. {advice}") from None
    # Only now, so that nothing is unmasked unless all can be.
    for path, file_patches in patches.items():
        overwrite(path, file_patches)


class MaskNotes:
    """The notes in an attempt's folder, from which its files can be unmasked."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        # By a file's name without its folder: what each note says of a file of that name.
        self._by_name: dict[str, list[tuple[_NotedFile, _Note]]] = {}
        self._damaged = False
        paths = _note_paths(folder)
        self.exist = bool(paths)
        for path in paths:
            try:
                self._read(path)
            except (OSError, ValueError, LookupError, TypeError, AttributeError):
                self._damaged = True

    def _read(self, path: str) -> None:
        with folders.open_without_following(path) as file:
            stored = json.load(file)
        note: _Note = {"salt": stored["salt"], "checks": stored["checks"], "files": stored["files"]}
        for noted in note["files"]:
            self._by_name.setdefault(os.path.basename(noted["path"]), []).append((noted, note))

    def candidates(self) -> list[str]:
        """The files in the folder that may have been masked."""
        if not self._by_name:
            return []
        return [path for path in _files(self._folder) if os.path.basename(path) in self._by_name]

    def patches(self, path: str, secrets: Secrets) -> Patches:
        """What gives a file its original content. Raises UnmaskingError."""
        damaged = UnmaskingError("masked text, and the note of where the secrets stood is damaged")
        if self._damaged:
            raise damaged
        found: Patches = []
        try:
            for noted, note in self._applying_to(path):
                found += _original_patches(noted, note, secrets)
        except (LookupError, TypeError):
            raise damaged from None
        return found

    def _applying_to(self, path: str) -> list[tuple[_NotedFile, _Note]]:
        """Those with the file's name and content. If some also have its path, the others are of another file."""
        matching = []
        in_place = []
        for noted, note in self._by_name.get(os.path.basename(path), []):
            if _digest(path, noted["size"], []) == noted["sha256"]:
                matching.append((noted, note))
                if noted["path"] == os.path.relpath(path, self._folder):
                    in_place.append((noted, note))
        return in_place or matching


def patched(data: bytes, position: int, patches: Patches) -> bytes:
    """A block that begins at this position in its file, with the patches applied."""
    result = bytearray(data)
    end = position + len(data)
    for content, offsets in patches:
        first = bisect.bisect_right(offsets, position - len(content))
        after_last = bisect.bisect_left(offsets, end)
        for offset in offsets[first:after_last]:
            start = max(offset, position)
            stop = min(offset + len(content), end)
            result[start - position : stop - position] = content[start - offset : stop - offset]
    return bytes(result)


def overwrite(path: str, patches: Patches) -> None:
    """Apply patches to a file. It keeps its mode and its date, by which `make` and checkpoints go."""
    if not patches:
        return
    status = os.lstat(path)
    if status.st_nlink > 1 or status.st_uid != os.getuid():
        import shutil  # late, since it slows the start of every agent

        # Its other names may lie outside the folder, and another user's file may be ours to replace but not to write.
        copy = f"{path}.{os.urandom(4).hex()}"
        try:
            with folders.open_without_following(path) as source, open(copy, "xb") as target:
                shutil.copyfileobj(source, target)
            _write_patches(copy, patches, status)
            if os.getuid() == 0:
                os.chown(copy, status.st_uid, status.st_gid)
            os.rename(copy, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(copy)
    elif stat.S_ISREG(status.st_mode):
        _write_patches(path, patches, status)


def _write_patches(path: str, patches: Patches, status: os.stat_result) -> None:
    mode = stat.S_IMODE(status.st_mode)
    os.chmod(path, mode | stat.S_IWUSR)
    with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW), "wb", buffering=0) as file:
        for content, offsets in patches:
            for offset in offsets:
                os.pwrite(file.fileno(), content, offset)
    os.chmod(path, mode)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _blocks(path: str) -> Iterator[bytes]:
    with folders.open_without_following(path) as file:
        while block := file.read(_BLOCK_BYTES):
            yield block


def _files(folder: str) -> Iterator[str]:
    """The regular files with content that are the run's. No link is followed."""
    if os.path.islink(folder):
        return
    for parent, _, names in os.walk(folder):
        for name in names:
            path = os.path.join(parent, name)
            if name.startswith((folders.MASK_NOTE, folders.SAMPLES, folders.INCOMPLETE)):
                continue
            try:
                status = os.lstat(path)
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode) and status.st_size:
                yield path


def _is_log(folder: str, path: str) -> bool:
    """Whether it is a log of the latest attempt. Those of a checkpoint's earlier attempts lie further down."""
    return folders.is_log(os.path.relpath(path, folder))


def _is_binary(path: str) -> bool:
    """Whether it has a NUL, or has control bytes and is not UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    for block in _blocks(path):
        if b"\0" in block:
            return True
        is_utf8 = "\ufffd" not in decoder.decode(block)
        if not is_utf8 and re.search(_CONTROL_BYTE, block):
            return True
    return False


def _places(path: str, secrets: Secrets, skip_binary: bool) -> _Places:
    if not secrets.reach or (skip_binary and _is_binary(path)):
        return {}
    found: dict[SecretPiece, set[int]] = {}
    window = b""  # a block, after as much of the last as a secret could cover
    end = 0
    for block in _blocks(path):
        window = window[-secrets.reach :] + block
        end += len(block)
        for offset, piece in secrets.find(window):
            found.setdefault(piece, set()).add(end - len(window) + offset)
    return {piece: sorted(offsets) for piece, offsets in found.items()}


def _stars(places: _Places) -> Patches:
    return [(b"*" * piece.length, offsets) for piece, offsets in places.items()]


def _digest(path: str, size: int, patches: Patches) -> str:
    """The SHA-256 of a file's first bytes, as they would be with the patches."""
    import hashlib  # late, since it takes time and memory, and most campaigns have no secret

    digest = hashlib.sha256()
    position = 0
    for block in _blocks(path):
        digest.update(patched(block[: size - position], position, patches))
        position += len(block)
        if position >= size:
            break
    return digest.hexdigest()


@functools.lru_cache(maxsize=256)
def _check(value: str, salt: str) -> str:
    """A few bytes by which a value is told from another."""
    import hashlib

    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(salt), _CHECK_ROUNDS, _CHECK_BYTES).hex()


def _describe_file(folder: str, path: str, places: _Places) -> _NotedFile:
    size = os.lstat(path).st_size
    return {
        "path": os.path.relpath(path, folder),
        "size": size,
        "sha256": _digest(path, size, _stars(places)),
        "places": [{"piece": piece._asdict(), "offsets": offsets} for piece, offsets in places.items()],
    }


def _original_patches(noted: _NotedFile, note: _Note, secrets: Secrets) -> Patches:
    patches = []
    for place in noted["places"]:
        piece = SecretPiece(**place["piece"])
        value = secrets.values.get(piece.name)
        if value is None:
            raise UnmaskingError(f"the secret {piece.name}, which is not set")
        if _check(value, note["salt"]) != note["checks"][piece.name]:
            raise UnmaskingError(f"the secret {piece.name}, which has another value now")
        patches.append((piece.of(value), [int(offset) for offset in place["offsets"]]))
    return patches


def _write_note(folder: str, files: list[_NotedFile], secrets: Secrets) -> None:
    names = {place["piece"]["name"] for noted in files for place in noted["places"]}
    checks = {name: _check(secrets.values[name], _SALT) for name in sorted(names)}
    note: _Note = {"salt": _SALT, "checks": checks, "files": files}
    # Each pass has a name of its own, since the hosts of one attempt may share the folder.
    folders.write(os.path.join(folder, f"{folders.MASK_NOTE}{os.urandom(4).hex()}.json"), json.dumps(note).encode())


def _note_paths(folder: str) -> list[str]:
    """A later host's note may have been put under `host-RANK/`, with its files."""
    paths = []
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(folders.MASK_NOTE) and entry.name.endswith(".json"):
                paths.append(entry.path)
            elif entry.name.startswith("host-") and entry.is_dir(follow_symlinks=False):
                paths += _note_paths(entry.path)
    return paths
