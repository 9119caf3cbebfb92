"""Reading small files, such as those in /proc, which may vanish at any moment."""

from __future__ import annotations

import os


def read_or_none(path: str) -> bytes | None:
    """A file's content, or None if it cannot be read. It uses bare system calls, since it runs after every run."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        data = b""
        try:
            while block := os.read(descriptor, 1 << 14):
                data += block
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return data


def read(path: str) -> bytes:
    """A file's content, which is empty if it cannot be read."""
    return read_or_none(path) or b""


def read_number(path: str) -> int | None:
    """The whole number that a file holds, or None."""
    text = read(path).strip()
    return int(text) if text.isdigit() else None
