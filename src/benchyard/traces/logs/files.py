"""The files of one set of cluster logs, which replace an earlier set whole or not at all."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TextIO

from benchyard.errors import InputError
from benchyard.traces.tables.writing import row_writer


class DraftFiles:
    """Files that are written under temporary names until `publish`. Always call `discard` in the end."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.by_name: dict[str, TextIO] = {}

    def create(self, headers: Mapping[str, Sequence[str]]) -> None:
        """Open a file for each name, and write its header."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for name, header in headers.items():
                file = self._draft_path(name).open("w", encoding="utf-8", errors="replace", newline="")
                self.by_name[name] = file
                row_writer(file)(header)
        except OSError as error:
            self.discard()
            raise InputError(f"cannot write in {self._folder}: {error.strerror}. Choose another folder.") from None

    def publish(self, all_names: Sequence[str]) -> None:
        """Give the files their names. Earlier files with others of `all_names` are removed."""
        for file in self.by_name.values():
            file.close()
        for name in all_names:
            if name in self.by_name:
                self._draft_path(name).replace(self._folder / name)
            else:
                (self._folder / name).unlink(missing_ok=True)

    def discard(self) -> None:
        for name, file in self.by_name.items():
            with contextlib.suppress(OSError):
                file.close()
            self._draft_path(name).unlink(missing_ok=True)

    def _draft_path(self, name: str) -> Path:
        return self._folder / f".{Path(name).stem}.{os.getpid()}.part"
