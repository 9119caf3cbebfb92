"""The old names, only until the code that is being rewritten has switched."""

import dataclasses
from typing import Any

from benchyard.providers import recording, registry
from benchyard.providers.base import DEFAULT_ARRAY_LIMIT


class OldScheduler:
    def __init__(self, new: Any) -> None:
        self.new = new

    def __getattr__(self, name: str) -> Any:
        names = {"inside": "job_environment", "output": "output_file", "current": "current_job", "deploy": "prepare"}
        return getattr(self.new, names.get(name, name))

    def _recorded(self, submission: Any) -> Any:
        try:
            recording.submit_command(self.new, submission).send(None)
        except StopIteration as stop:
            return stop.value

    def command(self, submission: Any) -> Any:
        return self._recorded(submission).argv

    def document(self, submission: Any) -> Any:
        return self._recorded(submission).stdin

    async def submit(self, front: Any, submission: Any, secrets: Any) -> Any:
        return await self.new.submit(front, dataclasses.replace(submission, secrets=secrets))

    async def look_up(self, front: Any, ids: Any) -> Any:
        return await self.new.poll(front, None, ids)

    async def peek(self, *arguments: Any) -> Any:
        return await self.new.read_ends(*arguments) if hasattr(self.new, "read_ends") else []

    async def sizes(self, *arguments: Any) -> Any:
        return await self.new.sizes(*arguments) if hasattr(self.new, "sizes") else {}

    async def array_limit(self, front: Any) -> Any:
        return await self.new.array_limit(front) or DEFAULT_ARRAY_LIMIT

    @property
    def throttles(self) -> Any:
        return self.new.can_throttle()

    @property
    def patience(self) -> Any:
        return 4 if hasattr(self.new, "read_ends") else 1


def of(site: Any) -> Any:
    return OldScheduler(registry.scheduler(site))
