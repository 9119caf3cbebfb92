"""Notices an input that changes while runs read it where it lies."""

import os

from benchyard.control.runs import Run
from benchyard.errors import InputError
from benchyard.runtime.context import SessionContext
from benchyard.runtime.interfaces import EventSink

# An input is trusted for this many times as long as a check of it takes, so checking takes a small share of the time.
_TRUST_FACTOR = 20


class InputWatch:
    """Checks that a run's inputs are still what its id says."""

    def __init__(self, context: SessionContext, events: EventSink) -> None:
        self._plan = context.campaign.plan
        self._files = context.files
        self._clock = context.clock
        self._events = events
        self._trusted_until: dict[str, float] = {}
        self._last_check_s: dict[str, float] = {}

    def stop_if_changed(self, run: Run) -> str | None:
        """If an input has changed, stop the campaign, and return its path within the campaign's folder."""
        if not self._files:
            return None
        for name in self._plan.settings_of(self._plan.points[run.point]).inputs:
            began = self._clock.monotonic()
            if began < self._trusted_until.get(name, 0):
                continue
            if path := self._files.changed(name):
                advice = "Run again to measure its new content. A file that runs write is no input."
                self._events.fail(
                    InputError(f"the input {os.path.relpath(path)} changed during the campaign. {advice}")
                )
                return os.path.relpath(path, self._files.base)
            check_s = self._clock.monotonic() - began
            # The shorter of the last two counts, or one stall of this machine would leave the input unchecked for long.
            self._trusted_until[name] = began + _TRUST_FACTOR * min(check_s, self._last_check_s.get(name, 0))
            self._last_check_s[name] = check_s
        return None
