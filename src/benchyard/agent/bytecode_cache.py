"""Bytecode for nodes whose Python cannot read the controller's. The first job compiles it, and later ones reuse it.

It is a file beside the program, for each kind of bytecode. If that is missing, damaged or cannot be written, the
modules are compiled from their text.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import zlib
from importlib.util import MAGIC_NUMBER
from typing import Iterator, Mapping

_CHECKSUM_BYTES = 4


@contextlib.contextmanager
def in_use(modules_file: str, texts: Mapping[str, bytes], bytecodes: dict[str, bytes]) -> Iterator[None]:
    """Add the cached modules to `bytecodes`, and afterwards store whatever else has been added to it."""
    path = f"{modules_file}.{MAGIC_NUMBER.hex()}"
    seed = zlib.crc32(MAGIC_NUMBER)  # the checksum covers the text too, so the cache of another program is refused
    for text in texts.values():
        seed = zlib.crc32(text, seed)
    cached = _read(path, seed)
    bytecodes.update(cached)
    yield
    if len(bytecodes) > len(cached):
        _write(path, seed, marshal.dumps(bytecodes))


def _checksum(content: bytes, seed: int) -> bytes:
    return zlib.crc32(content, seed).to_bytes(_CHECKSUM_BYTES, "big")


def _read(path: str, seed: int) -> dict[str, bytes]:
    try:
        with open(path, "rb") as file:
            checksum = file.read(_CHECKSUM_BYTES)
            content = file.read()
    except OSError:
        return {}
    if checksum != _checksum(content, seed):
        return {}
    cached: dict[str, bytes] = marshal.loads(content)
    return cached


def _write(path: str, seed: int, content: bytes) -> None:
    """All at once, since other jobs may be reading it, or writing the same."""
    partial = f"{path}.{os.urandom(4).hex()}"
    try:
        with open(partial, "wb") as file:
            file.write(_checksum(content, seed) + content)
        os.rename(partial, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(partial)
