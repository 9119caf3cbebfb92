"""Running a container engine's commands."""

from __future__ import annotations

import os
import re

from ..exec.steps import Steps
from ..rules.failures import Failure
from ..system import engines
from ..system.small_files import read


class ContainerEngine:
    """Docker, Podman or Apptainer. Its commands are steps, so they can be cancelled, and raise Failure."""

    def __init__(self, command: list[str], steps: Steps, log: str) -> None:
        self.command = command
        self.kind = engines.kind_of(command)
        self.steps = steps
        self.log = log

    def run(self, name: str, *arguments: str) -> None:
        """Run a subcommand, whose output goes to the log. `name` is for the message if it fails."""
        self.steps.run_untimed(name, [*self.command, *arguments], self.log)

    def ask(self, *arguments: str) -> str:
        """Run a subcommand, and return what it prints."""
        answer = self.log + ".answer"
        errors = self.log + ".errors"
        for path in (answer, errors):
            open(path, "wb").close()  # a step appends
        try:
            self.steps.run_untimed(self.kind, [*self.command, *arguments], errors, stdout=answer)
        except Failure as error:
            complaint = engines.complaint(read(errors).decode(errors="replace"))
            raise Failure(error.cause, f"{self.kind}: {complaint}" if complaint else str(error)) from None
        return read(answer).decode(errors="replace").strip()

    def is_rootless(self) -> bool:
        """Whether Docker or Podman works with no more rights than the user has."""
        if os.getuid() == 0:
            return False
        query = "{{.Host.Security.Rootless}}" if self.kind == "podman" else "{{.SecurityOptions}}"
        return bool(re.search("^true|rootless", self.ask("info", "-f", query)))
