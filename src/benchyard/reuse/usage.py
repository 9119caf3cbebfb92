"""What a point's commands use on this machine."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple


class Evidence(IntEnum):
    """How strong the evidence is that runs use a dependency. A higher value is stronger."""

    NEARBY = 1  # it lies where a program that we cannot read might find it
    INDIRECT = 2  # a script names it, or it is in a folder that is named
    NAMED = 3  # a command names it


class Dependency(NamedTuple):
    """Something that runs use, and whose change may make their results out of date."""

    kind: Literal["file", "program", "package", "revision", "variable", "site"]
    name: str
    """A file's is its path. A revision's is its repository's folder, a line break, and the revision."""

    @property
    def key(self) -> str:
        """Its name in a stored survey."""
        return f"{self.kind} {self.name}"


@dataclass
class Usage:
    """The files, programs and variables that some commands use."""

    dependencies: dict[Dependency, Evidence] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    """The files that the commands or their scripts are seen to write."""
    only_read: set[str] = field(default_factory=set)
    """The files that they are seen to read, and cannot write."""
    matched: set[str] = field(default_factory=set)
    """The files that a wildcard stands for."""
    missing: set[str] = field(default_factory=set)
    """Programs that are started by a path, but are not there yet."""
    names: set[str] = field(default_factory=set)
    """The words that may name a program or a file on another host."""
    words: set[str] = field(default_factory=set)
    """The commands' words that made any difference. Points that agree on them use the same things."""

    def add(self, dependency: Dependency, evidence: Evidence) -> None:
        """The strongest evidence for each dependency is kept."""
        self.dependencies[dependency] = max(evidence, self.dependencies.get(dependency, evidence))
