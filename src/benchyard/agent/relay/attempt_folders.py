"""Handlers for the requests about attempts' folders."""

from __future__ import annotations

import os
from typing import Mapping, Sequence

from ..files import masking
from ..files.secrets import Secrets
from ..protocol import folders

_PEEK_BYTES = 1 << 20


def inspect(
    path: str, secrets: Mapping[str, str] | None, checkpoint: bool = False, in_use: bool = False
) -> float | None:
    if not os.path.isdir(path):
        return None
    if secrets is not None and not masking.had_other_values(path, secrets):
        masking.mask_abandoned(path, Secrets(secrets), logs_only=in_use, is_checkpoint=checkpoint)
    elif not in_use:
        masking.remove_unmasked(path, logs_only=checkpoint)
        folders.note_incomplete(path, 0, folders.LOGS_REMOVED)
    return folders.newest_change(path)


def peek(path: str, offset: int) -> bytes:
    try:
        with folders.open_without_following(path) as file:
            file.seek(offset)
            return file.read(_PEEK_BYTES)
    except OSError:
        return b""


def remove(paths: Sequence[str], prune: str = "", keep: str = "") -> None:
    unwanted = list(paths)
    if os.path.isdir(prune):
        unwanted += [os.path.join(prune, name) for name in os.listdir(prune) if name != keep]
    for path in unwanted:
        folders.remove(path)
