"""Turning a user's script into an argv, with no shell where a shell would only start one program."""

from __future__ import annotations

import os
from typing import Mapping, Sequence

from ..rules.quoting import plain_words
from ..system import shells

_MOST_CACHED_PROGRAMS = 10_000


class ScriptArgv:
    """Finds how to start each script of one worker. It caches what it looks up on disk."""

    def __init__(self) -> None:
        # Each word that is known to be a program, with the folder or search path in which it was found.
        self._programs: set[tuple[str, str]] = set()
        self._default_shells: dict[str, list[str]] = {}  # by search path

    def of(self, script: str, shell: Sequence[str] | None, workdir: str, environment: Mapping[str, str]) -> list[str]:
        """A `shell` that the user has named is always used."""
        if shell is not None:
            return shells.script_argv(shell, script)
        search_path = environment.get("PATH", os.defpath)
        words = plain_words(script)
        if words and not _may_be_function(words[0], environment) and self._is_program(words[0], workdir, search_path):
            return words
        if search_path not in self._default_shells:
            self._default_shells[search_path] = shells.default_shell(search_path)
        return shells.script_argv(self._default_shells[search_path], script)

    def _is_program(self, word: str, workdir: str, search_path: str) -> bool:
        is_path = "/" in word
        key = (word, workdir if is_path else search_path)
        if key in self._programs:
            return True
        path = os.path.join(workdir, word) if is_path else shells.which(word, search_path)
        if not path or not _kernel_can_start(path):
            return False
        if len(self._programs) > _MOST_CACHED_PROGRAMS:
            self._programs.clear()
        self._programs.add(key)
        return True


def _may_be_function(word: str, environment: Mapping[str, str]) -> bool:
    """An exported function or a start-up file could give a word another meaning in bash."""
    return "BASH_ENV" in environment or f"BASH_FUNC_{word}%%" in environment


def _kernel_can_start(path: str) -> bool:
    """False for a script with no #! line, which is for bash to read."""
    try:
        with open(path, "rb") as file:
            head = file.read(80)
    except OSError:
        return False
    return head.startswith(b"#!") or b"\0" in head
