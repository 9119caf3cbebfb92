"""The options of `run`, which `plan` shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from benchyard.api.source import Names, PathLike


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The arguments of `Campaign.run`. docs/reference/commands.md says what each does."""

    output: PathLike | None = None
    site: Names = None
    jobs: int | None = None
    task: Names = None
    where: str | None = None
    set: Mapping[str, Any] | None = None
    repeat: int | None = None
    retry_failed: bool = False
    rerun: Names = None
    fresh: bool = False
    reuse: bool = False
    tag: str | None = None
    rehearse: bool = False
    submit: bool = False
    # The arguments of `benchyard run` that give this same definition and folder, if the caller knows them.
    command: tuple[str, ...] | None = None
