"""The signals by which a scheduler ends, suspends and resumes a job."""

from __future__ import annotations

import os
import signal
from typing import Callable

from ..system import processes

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2, signal.SIGXCPU)


class JobSignals:
    """Remembers the signals that a job runner has got."""

    def __init__(self, on_ending: Callable[[], None]) -> None:
        self._on_ending = on_ending
        self.ending = 0  # the last signal that ends the job, if any
        self.wakeup = -1  # a descriptor that each signal makes readable, once they are caught
        self._was_resumed = False

    def catch(self) -> None:
        self.wakeup = processes.wake_on_signals()
        for number in _ENDING_SIGNALS:
            signal.signal(number, self._note_ending)
        signal.signal(signal.SIGCONT, self._note_resumed)

    def clear_wakeup(self) -> None:
        os.read(self.wakeup, 4096)

    def take_resumed(self) -> bool:
        """Whether the job has been resumed since this was last asked."""
        was_resumed = self._was_resumed
        self._was_resumed = False
        return was_resumed

    def _note_ending(self, number: int, *_: object) -> None:
        self.ending = number
        self._on_ending()

    def _note_resumed(self, *_: object) -> None:
        self._was_resumed = True
