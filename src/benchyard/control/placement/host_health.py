"""Telling a broken host from broken runs. Pure.

A host on which everything fails at once would swallow the whole queue. So after a few failures and no pass it gets
no more work, and one of its failed runs is tried on a host that is known to work. If it passes there, the host is
set aside and all its failures are made again elsewhere. If not, the runs were at fault, and their failures stand.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

from benchyard.control.runs import Run

STRIKES = 3


@dataclass(slots=True)
class _Case:
    strikes: int = 0
    held: list[Run] = field(default_factory=list)
    probe: Run | None = None
    guilty: bool = False


class HostHealth:
    """`released` collects the runs whose failures were held back, for the controller to consider."""

    def __init__(self) -> None:
        self.trusted: set[str] = set()
        self.barred: set[str] = set()
        self.released: list[Run] = []
        self.convicted: list[str] = []
        self._cases: dict[str, _Case] = {}

    def __bool__(self) -> bool:
        return bool(self._cases)

    def passed(self, machine: str, run: Run) -> None:
        self._judge(run, guilty=True)
        if not (machine in self._cases and self._cases[machine].guilty):
            self._acquit(machine)

    def failed(self, machine: str | None, run: Run, final: bool) -> bool:
        """Returns whether the failure is held back. With no `machine`, none can be blamed."""
        if final:
            self._judge(run, guilty=False)
        if machine is None or machine in self.trusted:
            return False
        case = self._cases.setdefault(machine, _Case())
        case.strikes += 1
        if case.guilty:
            run.redo = final
            return False
        case.held += [run] * final
        if case.strikes >= STRIKES and case.held:
            self.barred.add(machine)
        return final

    def review(self, available: Collection[str], idle: bool) -> None:
        """`available` are the machines that take orders. With `idle`, nothing is under way to bring more evidence."""
        for machine, case in list(self._cases.items()):
            if case.guilty:
                continue
            if machine in self.barred and not case.probe and not self.trusted.isdisjoint(available):
                case.probe = case.held.pop()
                case.probe.redo = True
                self.released.append(case.probe)
            elif idle and not self.released:
                self._acquit(machine)

    def _judge(self, run: Run, guilty: bool) -> None:
        for machine, case in list(self._cases.items()):
            if case.probe is run and guilty:
                case.guilty = True
                case.probe = None
                for held in case.held:
                    held.redo = True
                self.released += case.held
                self.convicted.append(machine)
            elif case.probe is run:
                self._acquit(machine)

    def _acquit(self, machine: str) -> None:
        self.trusted.add(machine)
        self.barred.discard(machine)
        self.released += self._cases.pop(machine, _Case()).held
