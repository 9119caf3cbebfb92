"""What planning and the providers tell each other about a batch script that a task runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchyard.errors import Place


class BatchScript(NamedTuple):
    """A text that may hold a scheduler's directives: a file, a template, or `run` itself."""

    text: str
    start: Place  # of its first line

    def place(self, index: int) -> Place:
        """Of the line with this index. Settings that were given in Python have no lines."""
        return Place(self.start.source, self.start.line + index) if self.start.line else self.start


@dataclass(frozen=True)
class ScriptDemands:
    """What a script adds to its task on one site."""

    # The provider for which its directives were written. None if it has none.
    provider: str | None = None
    # The task's own `resources` together with the script's, by the keys of the campaign file.
    resources: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    # The variables in which it expects the folder that it was submitted from.
    folder_variables: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
