"""What an attempt is judged on: its logs and files, as the command wrote them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchyard.agent.files import links, masking
from benchyard.agent.files.secrets import SHORTEST, Secrets
from benchyard.agent.protocol import folders
from benchyard.analysis.reading import log_files, text_blocks
from benchyard.analysis.reading.text_blocks import OutputFile
from benchyard.errors import shorten
from benchyard.model.plan import RunSettings
from benchyard.model.records import Ended
from benchyard.store import access
from benchyard.text.printable import printable

_BLOCK_BYTES = 1 << 20


class LinkError(Exception):
    """Something that the rules read is a link out of the results. The text says what."""


class SecretError(Exception):
    """Something that the rules read has a masked secret that cannot be put back. The text says what."""


class IncompleteError(Exception):
    """Part of the output may be missing. The text says why."""


class AttemptOutput:
    """Gives the rules an attempt's output. Secrets are put back as it is read, in memory only.

    A checkpointed run's output is that of all its attempts, the oldest first.
    """

    def __init__(self, results: Path, attempt: Ended, run_settings: RunSettings, secrets: Mapping[str, str]) -> None:
        self._run_settings = run_settings
        self._hosts = attempt.hosts
        self._secret_values = secrets
        self._relative_dir = attempt.dir
        self.folder = access.attempt_folder(results, attempt.dir)
        self._earlier_attempts = (
            log_files.earlier_attempts(self.folder) if self.folder and run_settings.checkpoint else []
        )
        self._notes: masking.MaskNotes | None = None
        self._files: dict[Path, OutputFile] = {}
        # The secrets that were put back. Nothing that is stored may quote them.
        self.secrets = Secrets({})

    def logs(self) -> list[OutputFile]:
        """The logs that pass and fail patterns are matched against."""
        return [self._file(log) for folder in self._attempts() for log in _logs_in(folder)]

    def check_whole(self) -> None:
        """Raises IncompleteError if the last attempt's output may have been cut."""
        if self.folder and (reason := _why_incomplete(self.folder)):
            raise IncompleteError(f"the output may have been cut, as {reason}. Make room, then use --retry-failed")

    def metric_logs(self, take: str) -> list[OutputFile]:
        """What a metric with this `take` is read from. Raises IncompleteError if part of that may be missing."""
        return [self._file_for_metrics(log) for folder in self._whole_attempts(take) for log in _logs_in(folder)]

    def metric_logs_by_host(self, take: str) -> dict[str, list[OutputFile]]:
        """The `metric_logs` that each host wrote."""
        found: dict[str, list[OutputFile]] = {}
        if not self._hosts:
            return found
        for folder in self._whole_attempts(take):
            _check_links(folder)
            by_rank = log_files.logs_by_host(folder, len(self._hosts), self._run_settings)
            command_hosts = self._hosts[: len(self._hosts) - self._run_settings.resources.service_nodes]
            for host, logs in zip(command_hosts, by_rank, strict=False):
                found.setdefault(host, []).extend(map(self._file_for_metrics, logs))  # several pods may be on one node
        return found

    def files(self, name: str) -> list[OutputFile]:
        """The files that the attempt's hosts left under one name, in rank order."""
        if not self._attempts() or not self.folder:
            return []
        self.check_whole()
        chosen: list[str] = []
        for host_part in ("", *(f"host-{rank}/" for rank in range(1, len(self._hosts)))):
            relative = host_part + name
            if links.is_linked(str(self.folder), relative):
                # A later host's copy lies at the top, unless an earlier host has one too.
                copies = [host_part + links.copy_name(name), links.copy_name(name)]
                unused = [copy for copy in copies if copy not in chosen and (self.folder / copy).exists()]
                if unused:
                    relative = unused[0]
            if not (self.folder / relative).is_file():
                continue
            if access.leads_out(self.folder, relative):
                raise LinkError(f"{shorten(name)} is a link that leads out of the run's folder")
            chosen.append(relative)
        return [self._file(self.folder / relative) for relative in chosen]

    def files_matching(self, patterns: Sequence[str]) -> list[OutputFile]:
        """The `files` whose names match any of these globs, in the order of their names."""
        if not patterns or not self.folder:
            return []
        names: set[str] = set()
        for part in (self.folder, *(self.folder / f"host-{rank}" for rank in range(1, len(self._hosts)))):
            names.update(str(path.relative_to(part)) for pattern in patterns for path in part.glob(pattern))
        # A link may be to any file of the user's, such as an input. Only one that a metric names is followed.
        own_names = [name for name in sorted(names) if not access.leads_out(self.folder, name)]
        # A glob with `**` finds a later host's file under two names.
        by_path = {file.path: file for name in own_names for file in self.files(name)}
        return list(by_path.values())

    def _attempts(self) -> list[Path]:
        """The folders of all the attempts that count, the oldest first."""
        if self.folder:
            return [*self._earlier_attempts, self.folder]
        if self._relative_dir:
            raise LinkError(f"{self._relative_dir} leads out of the results folder, through a link")
        return []

    def _whole_attempts(self, take: str) -> list[Path]:
        """The folders whose logs give a metric. The last value does not depend on what came before a gap."""
        self.check_whole()
        attempts = self._attempts()
        for position in reversed(range(len(self._earlier_attempts))):
            if reason := _why_incomplete(attempts[position]):
                if take != "last":
                    raise IncompleteError(f"an earlier attempt's output is not whole, as {reason}. Use --fresh")
                return attempts[position + 1 :]
        return attempts

    def _file_for_metrics(self, log: Path) -> OutputFile:
        """An earlier attempt may have been stopped in the middle of a number, so its unfinished line is left out."""
        file = self._file(log)
        if log.parent == self.folder:
            return file
        return OutputFile(log, file.patches, size=_end_of_last_line(log))

    def _file(self, path: Path) -> OutputFile:
        if path not in self._files:
            self._files[path] = OutputFile(path, self._patches(path))
        return self._files[path]

    def _patches(self, path: Path) -> masking.Patches:
        """What puts the file's masked secrets back."""
        self._notes = self._notes or masking.MaskNotes(os.path.realpath(self.folder or ""))
        if not self._notes.exist:
            if self._run_settings.secrets and _may_hold_a_mask(path):
                raise SecretError(f"{path.name} may hold a masked secret, and there is no note of where it stood")
            return []
        secrets = Secrets(self._secret_values)
        try:
            patches = self._notes.patches(os.path.realpath(path), secrets)
        except masking.UnmaskingError as error:
            raise SecretError(f"{path.name} holds {error}") from None
        if patches:
            self.secrets = secrets
        return patches


def met_full_disk(results: Path, attempt: Ended) -> bool:
    """Whether the disk was full at some time during an attempt."""
    folder = access.attempt_folder(results, attempt.dir)
    return bool(folder and _why_incomplete(folder))


def _logs_in(folder: Path) -> list[Path]:
    _check_links(folder)
    return log_files.logs(folder)


def _check_links(folder: Path) -> None:
    if linked := log_files.logs_that_lead_out(folder):
        raise LinkError(f"{linked[0]} is a link that leads out of the run's folder")


def _why_incomplete(folder: Path) -> str | None:
    """What the agent noted, if it could not store all of the attempt's output."""
    try:
        names = [name for name in os.listdir(folder) if name.startswith(folders.INCOMPLETE)]
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not names:
        return None
    # On a disk that is still full, the file may have stayed empty.
    return printable(folders.last_line(str(folder / min(names)))) or "the disk was full"


def _end_of_last_line(path: Path) -> int:
    with path.open("rb") as file:
        start = file.seek(max(0, os.fstat(file.fileno()).st_size - _BLOCK_BYTES))
        data = file.read(_BLOCK_BYTES)
    return start + max(data.rfind(b"\n"), data.rfind(b"\r")) + 1


def _may_hold_a_mask(path: Path) -> bool:
    return any("*" * SHORTEST in block for block in text_blocks.blocks(path))
