"""Tells a broken host from broken runs.

A host on which everything fails at once would use up the whole queue. So after a few failures and no pass it gets
no more work, and one of its failed runs is tried on a host that is known to work. If it passes there, the host is
quarantined and all its failures are made again elsewhere. If not, the runs were at fault, and their failures stand.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from benchyard.control.runs import Run

# Fewer failures in a row are too likely to be the runs' own, and more would waste work.
FAILURES_BEFORE_PROBE = 3


@dataclass(slots=True)
class _FailingHost:
    """A machine on which runs have failed, and none has passed."""

    failures: int = 0
    # The runs whose failures do not stand until the machine is cleared.
    held: list[Run] = field(default_factory=list)
    # The one of them that is being tried on another host.
    probe: Run | None = None
    is_quarantined: bool = False


class HostHealth:
    """Follows the passes and failures on each machine. The controller empties `released` and `newly_quarantined`."""

    def __init__(self) -> None:
        # Machines on which a run has passed, or whose failures were the runs' fault.
        self.trusted: set[str] = set()
        # Machines that get no runs.
        self.excluded: set[str] = set()
        # Runs whose failures are held no longer. Those that are to be made again have `redo`.
        self.released: list[Run] = []
        self.newly_quarantined: list[str] = []
        self._failing: dict[str, _FailingHost] = {}
        # The excluded machines that have no probe yet, in order.
        self._unprobed: dict[str, None] = {}
        # The machine that each probe is for, by the run's id.
        self._probed: dict[str, str] = {}

    @property
    def has_failing_hosts(self) -> bool:
        return bool(self._failing)

    def record_pass(self, machine: str, run: Run) -> None:
        if not self._failing:
            self.trusted.add(machine)
            return
        if run.id in self._probed:
            self._quarantine(self._probed.pop(run.id))
        failing = self._failing.get(machine)
        if not (failing and failing.is_quarantined):
            self._clear(machine)

    def record_failure(self, machine: str | None, run: Run, is_final: bool) -> bool:
        """Returns whether the failure is held. With no `machine`, none can be blamed."""
        if is_final and run.id in self._probed:
            self._clear(self._probed[run.id])
        if machine is None or machine in self.trusted:
            return False
        failing = self._failing.setdefault(machine, _FailingHost())
        failing.failures += 1
        if failing.is_quarantined:
            run.redo = is_final
            return False
        if is_final:
            failing.held.append(run)
        if failing.failures >= FAILURES_BEFORE_PROBE and failing.held:
            self.excluded.add(machine)
            if not failing.probe:
                self._unprobed[machine] = None
        return is_final

    def review(self, available_machines: Callable[[], Collection[str]], is_idle: bool) -> None:
        """Start the probes that can be made on the available machines.

        With `is_idle`, nothing is under way that could bring more evidence, so the other failing machines are cleared.
        """
        if not is_idle and not (self._unprobed and self.trusted):
            return
        available = available_machines()
        to_review = list(self._failing if is_idle else self._unprobed)
        for machine in to_review:
            failing = self._failing[machine]
            if failing.is_quarantined:
                continue
            if machine in self._unprobed and not self.trusted.isdisjoint(available):
                failing.probe = failing.held.pop()
                failing.probe.redo = True
                self.released.append(failing.probe)
                del self._unprobed[machine]
                self._probed[failing.probe.id] = machine
            elif is_idle and not self.released:
                self._clear(machine)

    def _quarantine(self, machine: str) -> None:
        failing = self._failing[machine]
        failing.is_quarantined = True
        failing.probe = None
        for run in failing.held:
            run.redo = True
        self.released += failing.held
        self.newly_quarantined.append(machine)

    def _clear(self, machine: str) -> None:
        self.trusted.add(machine)
        self.excluded.discard(machine)
        self._unprobed.pop(machine, None)
        if failing := self._failing.pop(machine, None):
            self.released += failing.held
            if failing.probe:
                del self._probed[failing.probe.id]
