"""How a step of an attempt fails, and the words for an exit code."""

from __future__ import annotations

import signal

# How long `teardown` may still take once its attempt is cancelled, or its agent has died.
TEARDOWN_LIMIT_S = 60.0


class Failure(Exception):
    """Ends an attempt. `cause` and the message become the `cause` and `detail` of its `ended` event."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


def cancellation() -> Failure:
    return Failure("cancelled", "cancelled")


def describe_exit(code: int) -> str:
    """An exit code in words. It is negative for a signal, and a shell reports a signal as 128 plus its number."""
    if code < 0:
        name = _signal_name(-code) or f"signal {-code}"
        return f"killed by {name}"
    name_from_shell = _signal_name(code - 128)
    if name_from_shell:
        return f"exit code {code} ({name_from_shell})"
    return f"exit code {code}"


def _signal_name(number: int) -> str | None:
    try:
        return signal.Signals(number).name
    except ValueError:
        return None
