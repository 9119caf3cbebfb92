"""Words the failures and warnings that have to do with `module`."""

import re
from pathlib import Path

import msgspec

from benchyard.campaign.modules import FAILURE_PREFIX
from benchyard.model.records import Ended
from benchyard.store.access import attempt_folder

_ADVICE = "Runs have no login shell, so `module` was not found. List what to load under `modules`"
_WARNING = f"modules: it went on without them. {_ADVICE}"
# In the words of bash, dash and csh, and of zsh.
_NOT_FOUND = re.compile(r"(?im)(?:^|: )(?:module|ml): (?:command )?not found|command not found: (?:module|ml)$")
# Modules are loaded at the start of these steps, which the user need not have written.
_STEP_BEFORE_LOADING = re.compile(rf"\b(?:activate|host_setup): exit code 1: (?={FAILURE_PREFIX})")
_LOGS = ("stderr", "setup.log")
_HEAD_BYTES = 16 << 10  # scripts load their modules first


def reworded(failed: Ended, results: Path) -> Ended:
    """The record of a failed attempt, with advice if it missed `module`. A script may have gone on after that."""
    message = _STEP_BEFORE_LOADING.sub("", failed.message or "")
    if _NOT_FOUND.search(message) or _logs_miss_module(failed, results):
        message = f"{message.rstrip('.')}. {_ADVICE}"
    if message == (failed.message or ""):
        return failed
    detail = message if failed.detail == failed.message else failed.detail
    return msgspec.structs.replace(failed, message=message, detail=detail)


class MissedModules:
    """Marks passed attempts that missed `module`. Most batch scripts go on after that, with the system's own tools."""

    def __init__(self, results: Path) -> None:
        self._results = results
        self._clean_settings: set[int] = set()

    def marked(self, passed: Ended, run_settings: int) -> Ended:
        """Outside batch jobs, runs can follow each other so quickly that one clean attempt stands for its like."""
        if run_settings in self._clean_settings and not passed.job:
            return passed
        if not _logs_miss_module(passed, self._results):
            self._clean_settings.add(run_settings)
            return passed
        return msgspec.structs.replace(passed, warnings=(*passed.warnings, _WARNING))


def _logs_miss_module(attempt: Ended, results: Path) -> bool:
    folder = attempt_folder(results, attempt.dir)
    if not folder:
        return False
    for name in _LOGS:
        path = folder / name
        try:
            if path.is_symlink() or not path.is_file():
                continue
            with path.open("rb") as file:
                if _NOT_FOUND.search(file.read(_HEAD_BYTES).decode(errors="replace")):
                    return True
        except OSError:
            continue
    return False
