"""The SHA-256 of a file."""

from __future__ import annotations

import hashlib
import os

_BLOCK_BYTES = 1 << 18


def sha256(path: str | os.PathLike[str]) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def checksum(path: str | os.PathLike[str]) -> str:
    """The first half of the SHA-256, by which plans and file copies identify a file's content."""
    return sha256(path)[:32]
