"""The relay's end of its connection to the controller."""

from __future__ import annotations

import os
import threading
import time
from typing import TYPE_CHECKING, Callable, Mapping

from ..protocol import wire

if TYPE_CHECKING:
    from ..protocol.notices import AnyNotice

_STANDARD_OUTPUT = 1


class ControllerConnection:
    """Sends replies and notices from any thread, and ends the relay when the connection has ended.

    Each is a line of JSON, followed by as many bytes as its `size` says.
    """

    def __init__(self) -> None:
        self._output_lock = threading.Lock()
        self._exit_lock = threading.Lock()
        self._exit_actions: list[Callable[[], None]] = []

    def notify(self, notice: AnyNotice, data: bytes = b"") -> None:
        self._send(notice, data)

    def reply(self, call: int, result: object) -> None:
        if isinstance(result, bytes):
            self._send({"call": call}, result)
        else:
            self._send({"call": call, "result": result}, b"")

    def refuse(self, call: int, fault: str, kind: str) -> None:
        self._send({"call": call, "fault": fault, "kind": kind}, b"")

    def start_heartbeat(self, every_s: float) -> None:
        def send_for_ever() -> None:
            while True:
                time.sleep(every_s)
                self.notify({"notice": "heartbeat"})

        in_background(send_for_ever)

    def on_exit(self, action: Callable[[], None]) -> None:
        self._exit_actions.append(action)

    def close(self) -> None:
        """End this process."""
        self._exit_lock.acquire()  # never released: a second caller must not exit while the first is cleaning up
        for action in list(self._exit_actions):
            action()
        os._exit(0)

    def _send(self, header: Mapping[str, object], data: bytes) -> None:
        try:
            with self._output_lock:
                wire.write_all(_STANDARD_OUTPUT, wire.encode({**header, "size": len(data)}) + data)
        except OSError:
            self.close()


def in_background(function: Callable[..., object], *arguments: object) -> None:
    """Call a function in a thread that does not keep the relay alive."""
    threading.Thread(target=function, args=arguments, daemon=True).start()
