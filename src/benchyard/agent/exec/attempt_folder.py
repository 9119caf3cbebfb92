"""One host's work on an attempt's folder: making it before the attempt, and making it fit to be read afterwards."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING, Sequence

from ..files import full_disk, links, masking
from ..files.secrets import Secrets
from ..protocol import folders
from ..rules import placeholders
from ..rules.quoting import fill
from ..rules.ranks import Rank

if TYPE_CHECKING:
    from ..protocol.events import EndedEvent
    from ..protocol.worker_messages import WorkerOrder

_LARGE_BYTES = 1 << 20  # the controller reads more than this in the background
_MOST_MASKING_FAULTS = 3


class AttemptFolder:
    """The folder of one attempt. Its other hosts, if it has any, may be at work in the same one."""

    def __init__(self, order: WorkerOrder, ranks: Sequence[Rank], secrets: Secrets, maker: folders.Folders) -> None:
        self.path = placeholders.run_dir(order)
        self._order = order
        self._secrets = secrets
        self._maker = maker
        self._host_rank = order.get("rank", 0)
        self._is_multi_node = placeholders.is_multi_node(order)
        self.outputs: dict[int, tuple[str, str]] = {}  # stdout and stderr, by the number of each process here
        for number, _ in ranks:
            self.outputs[number] = self.log("stdout", number), self.log("stderr", number)
        self.metric_files: list[str] = []
        for name in order.get("metric_files", ()):
            self.metric_files.append(os.path.join(self.path, name))
        self._logs = folders.logs_of(self._host_rank, tuple(self.outputs))
        self._start_note: str | None = None
        self.may_be_cut = False  # whether the disk may have been full while the command wrote

    def log(self, name: str, number: int) -> str:
        """The path of a log of the process with this number."""
        return f"{self.path}/{folders.log_name(name, number)}"

    def host_log(self, name: str) -> str:
        """The path of a log that each host has once."""
        return self.log(name, self._host_rank)

    def make(self) -> None:
        self._maker.make(self.path, self._logs, self._order.get("earlier_logs"), self._is_multi_node)
        self.mark()

    def mark(self) -> None:
        """Leave the marker by which the controller learns which hosts share a disk, unless that is known."""
        if self._is_multi_node and not self._order.get("on_shared_disk"):
            folders.mark(self.path, self._host_rank, self._order["n"])

    def add_to_setup_log(self, text: str) -> None:
        with open(self.host_log("setup.log"), "a", encoding="utf-8") as log:
            log.write(text)

    def fill(self) -> None:
        """Put in it what the attempt starts from: a checkpoint's files as they were written, and the templates."""
        order = self._order
        if order["secrets"]:
            self._start_note = masking.note_start(self.path, self._host_rank, order["secrets"])
        if order.get("checkpoint"):
            masking.unmask_checkpoint(self.path, self._secrets)
        for name, text in order.get("templates", {}).items():
            folders.write(os.path.join(self.path, name), os.fsencode(fill(text, order["names"])))

    def seal(self, event: EndedEvent) -> None:
        """Keep linked metric files, mask secrets, and note whether the output may have been cut. Raises OSError."""
        try:
            if self.metric_files:
                links.keep_copies(self.path, self._order["metric_files"])
        finally:
            self._mask(event)
        if self.may_be_cut:
            self.note_incomplete(full_disk.REASON)

    def note_incomplete(self, reason: str) -> None:
        folders.note_incomplete(self.path, self._host_rank, reason)

    def _mask(self, event: EndedEvent) -> None:
        if self._secrets.values:
            failed = masking.mask_folder(self.path, self._secrets, is_checkpoint=self._order.get("checkpoint", False))
            for path in failed[:_MOST_MASKING_FAULTS]:
                event.setdefault("faults", []).append(f"{path} cannot be masked, so it may hold a secret.")
        if self._start_note:
            with contextlib.suppress(OSError):
                os.unlink(self._start_note)

    def close(self, event: EndedEvent) -> None:
        """Remove what nobody will read, and say in the event what remains."""
        order = self._order
        if "owner" in order:
            folders.hand_back(self.path, *order["owner"])
        if order.get("discard") and not self._is_multi_node:
            folders.remove(self.path)
        keep = order.get("keep", False) or "cause" in event or self._is_multi_node
        removable_logs: Sequence[str] = self._logs
        if order.get("needed"):  # runs that need this one may count on its stdout, even an empty one
            removable_logs = [name for name in self._logs if name != "stdout"]
        event["kept"] = self._maker.tidy(self.path, removable_logs, keep)
        if self._is_multi_node:
            event["logs"] = list(self._logs)
        if event["kept"] and order.get("on_shared_disk"):
            event["sizes"] = folders.sizes(self.path, self._logs if self._is_multi_node else None)
        if event["kept"] and order.get("keep") and folders.size(self.path) > _LARGE_BYTES:
            event["large"] = True
