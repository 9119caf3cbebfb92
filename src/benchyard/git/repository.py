"""A git repository: its revisions by name, and its ranges of commits.

Only git's plumbing commands are used, and only those that read. So no hook runs, and no setting changes their output.
"""

import functools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchyard.errors import InputError, Place, nearest, shorten
from benchyard.text.printable import printable

# A hook that starts benchyard has these set. They would lead every command to that one repository.
_LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_OPTIONS = (
    *("--no-optional-locks", "--no-replace-objects"),
    *("-c", "core.fsmonitor=false", "-c", "core.warnAmbiguousRefs=true"),
)
# With the length fixed, a short id does not grow with the repository. Git still lengthens one that is ambiguous.
_LOG_OPTIONS = ("--abbrev=7", "--encoding=UTF-8", "--format=%h%x00%P%x00%ct%x00%s")
_LONGEST_SUBJECT = 300
_MOST_REFS_SEARCHED = 2000  # for one that is like an unknown name
_DEEPEN = "This is a shallow clone, as CI systems make. Get the history with `git fetch --unshallow`."


@dataclass(frozen=True)
class Commit:
    """What git's log says of one commit."""

    id: str
    short_id: str
    parents: tuple[str, ...]
    time: int  # the committer's, in seconds since 1970
    subject: str


def is_range(text: str) -> bool:
    return ".." in text


class Repository:
    """Runs git on one repository. Errors are told at `place`."""

    def __init__(self, folder: Path, place: Place | None = None, *, is_git_dir: bool = False) -> None:
        """With `is_git_dir`, the folder is the repository's own, as those under `.git/modules` are."""
        self.folder = folder
        self.place = place
        # A submodule's settings name its work tree, and git stops if that is gone.
        self._location = [f"--git-dir={folder}", f"--work-tree={folder}"] if is_git_dir else []

    @classmethod
    def around(cls, folder: Path, place: Place) -> "Repository":
        """The repository that holds a folder."""
        if not folder.is_dir():
            raise InputError(f"there is no folder {folder}. `repo` is relative to the campaign file.", place)
        inner = cls(folder, place)
        reply = inner.attempt("rev-parse", "--show-cdup")
        if b"not a git repository" in reply.stderr:
            advice = "Keep the campaign file in one, or name one, as in {git: [main, HEAD], repo: ../app}."
            raise InputError(f"{folder} is not in a git repository. {advice}", place)
        if reply.returncode:
            raise inner.failure(reply.stderr)
        return cls((folder / os.fsdecode(reply.stdout).strip()).resolve(), place)

    # Running git

    def start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        """Start git with pipes for all its streams."""
        environment = {name: value for name, value in os.environ.items() if name not in _LOCATING_VARIABLES}
        environment["LC_ALL"] = "C"  # we look for words in its messages
        environment["GIT_TERMINAL_PROMPT"] = "0"  # a partial clone fetches what it lacks
        command = ["git", *_OPTIONS, *self._location, *arguments]
        pipe = subprocess.PIPE
        try:
            return subprocess.Popen(command, cwd=self.folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            problem = f"cannot start git in {self.folder}: {error.strerror}."
            raise InputError(
                f"{problem} Revisions need git on this machine, though not on hosts.", self.place
            ) from None

    def attempt(self, *arguments: str, given: bytes = b"") -> "subprocess.CompletedProcess[bytes]":
        with self.start(*arguments) as process:
            stdout, stderr = process.communicate(given)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def output(self, *arguments: str, given: bytes = b"") -> bytes:
        reply = self.attempt(*arguments, given=given)
        if reply.returncode:
            raise self.failure(reply.stderr)
        return reply.stdout

    def failure(self, stderr: bytes) -> InputError:
        message = shorten(" ".join(printable(stderr.decode(errors="replace")).split()), 500)
        return InputError(f"git cannot read {self.folder}: {message}", self.place)

    # Questions

    def path(self, option: str) -> Path:
        """A folder that `git rev-parse` tells, such as `--git-dir`."""
        return (self.folder / os.fsdecode(self.output("rev-parse", option)).removesuffix("\n")).resolve()

    @functools.cached_property
    def is_shallow(self) -> bool:
        return self.output("rev-parse", "--is-shallow-repository").strip() == b"true"

    def has(self, object_name: str) -> bool:
        return not self.attempt("cat-file", "-e", object_name).returncode

    def commit(self, name: str, place: Place) -> Commit:
        """The commit that a branch, a tag, an id or an expression such as `main~2` stands for."""
        return self._log("--no-walk", self._resolve(name, place))[0]

    def first_parents(self, text: str, place: Place, most: int) -> list[Commit]:
        """The commits of a range `OLD..NEW` along first parents, oldest first. As in git, OLD is not among them."""
        old_id, new_id = self.ends(text, place)
        commits = self._log("--first-parent", f"--max-count={most + 1}", new_id, f"^{old_id}")
        if len(commits) > most:
            raise InputError(
                f"{text} has more than {most:,} commits, which is the limit. Choose a shorter range.", place
            )
        if not commits:
            advice = "Write the older end first, as in main~20..main."
            raise InputError(f"the range {text} has no commit. {advice}", place)
        if not commits[-1].parents and self.is_shallow:
            raise InputError(f"part of the range {text} is missing. {_DEEPEN}", place)
        return commits[::-1]

    def ends(self, text: str, place: Place) -> tuple[str, str]:
        """The ids of the two ends of a range. As in git, an end that is left out is HEAD."""
        old, _, new = text.partition("..")
        if not is_range(text) or new.startswith(".") or is_range(new):
            raise InputError(f'"{shorten(text)}" is no range. Write OLD..NEW with two dots, as in v1.0..main.', place)
        return self._resolve(old or "HEAD", place), self._resolve(new or "HEAD", place)

    def _resolve(self, name: str, place: Place) -> str:
        # Git would take the first for an option, and the second for an exclusion.
        if not name or name.startswith(("-", "^")) or not name.isprintable() or len(name) > _LONGEST_SUBJECT:
            advice = "Name a branch, a tag or a commit."
            raise InputError(f'"{printable(shorten(name))}" is no git revision. {advice}', place)
        reply = self.attempt("rev-parse", "--verify", f"{name}^{{commit}}")
        if re.search(rb"refname .* is ambiguous", reply.stderr):
            advice = "Write heads/NAME for the branch, or tags/NAME for the tag."
            raise InputError(f'the revision "{name}" is ambiguous: several refs have that name. {advice}', place)
        if reply.returncode and b"is ambiguous" in reply.stderr:
            raise InputError(f'the revision "{name}" is ambiguous: several ids begin so. Give more digits.', place)
        if reply.returncode:
            raise InputError(f'{self.folder} has no revision "{shorten(name)}". {self._advice_on(name)}', place)
        return reply.stdout.decode().strip()

    def _advice_on(self, unknown_name: str) -> str:
        listing = self.output("for-each-ref", f"--count={_MOST_REFS_SEARCHED}", "--format=%(refname:short)")
        refs = ["HEAD", *listing.decode(errors="replace").split()]
        start = re.split(r"[~^]", unknown_name)[0]
        on_remotes = [ref for ref in refs if ref.partition("/")[2] == start]
        if start not in refs and on_remotes:
            return f'Did you mean "{on_remotes[0]}{unknown_name.removeprefix(start)}"?'
        if self.is_shallow:
            return f"{_DEEPEN} Get another branch with `git fetch origin NAME:NAME`."
        if not self.has("HEAD"):
            return "It has no commit yet."
        if start in refs:
            return f"The history of {start} does not go back so far."
        if similar := nearest(start, refs):
            return f'Did you mean "{similar}"?'
        return "Check the name, or fetch it."

    def _log(self, *arguments: str) -> list[Commit]:
        lines = self.output("rev-list", *_LOG_OPTIONS, *arguments, "--").decode(errors="replace").split("\n")
        commits = []
        # Each commit has a line `commit ID`, and then one in our format.
        for heading, line in zip(lines[::2], lines[1::2], strict=False):
            short_id, parents, time, subject = line.split("\0", 3)
            subject = shorten(printable(" ".join(subject.split())), _LONGEST_SUBJECT)
            seconds = int(time) if time.isdigit() else 0
            commits.append(Commit(heading.split()[1], short_id, tuple(parents.split()), seconds, subject))
        return commits
