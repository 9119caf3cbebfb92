"""--rehearse: a small plan that goes through everything but the measured commands."""

from collections.abc import Iterable
from typing import Any

import msgspec

from benchyard.campaign.planner import Planner
from benchyard.control.events import Send
from benchyard.model.plan import Plan, Point, Resources, RunSettings, digest
from benchyard.runtime.orders import Orders
from benchyard.store.state import JournalState

_SHARED = ("container", "host_setup", "activate", "venv", "tune")


class Rehearsal:
    """One point stands for all that are prepared alike. On a site of several hosts, a second prepares every host."""

    def __init__(self, planner: Planner, plan: Plan, points: Iterable[int]) -> None:
        self.plan = Plan(plan.name, plan.seed, plan.tasks, inputs=plan.inputs)
        self.planner = planner
        self.origins: list[tuple[int, bool]] = []
        seen = set()
        for index in points:
            point = plan.points[index]
            run_settings = plan.settings_of(point)
            order = planner.order(index, point.run_id(1), 1, 1)
            likeness = repr(
                [point.task, point.site, run_settings.inputs, run_settings.resources, *map(order.get, _SHARED)]
            )
            if likeness in seen:
                continue
            seen.add(likeness)
            kept = {name: getattr(run_settings, name) for name in ("resources", "inputs", "secrets", "engine", "tune")}
            bare = RunSettings(**kept)
            self._add(index, point, bare, whole=not point.needs)
            if run_settings.resources.nodes and planner.sites[point.site].host_count > run_settings.resources.nodes:
                self._add(index, point, msgspec.structs.replace(bare, resources=Resources(nodes=0)), whole=False)

    def _add(self, index: int, point: Point, run_settings: RunSettings, whole: bool) -> None:
        name = digest(f"rehearsal {len(self.origins)} of {point.digest}".encode())
        self.plan.points.append(Point(point.task, point.site, point.values, name, len(self.plan.run_settings)))
        self.plan.run_settings.append(run_settings)
        self.origins.append((index, whole))


class RehearsalOrders(Orders):
    def __init__(self, rehearsal: Rehearsal, journal_state: JournalState) -> None:
        super().__init__(rehearsal.planner, rehearsal.plan, journal_state)
        self._origins = rehearsal.origins

    def _task_settings(self, send: Send) -> dict[str, Any]:
        """Nothing was built, so whatever may rest on a needed folder is left out."""
        index, whole = self._origins[send.point]
        order = self._planner.order(index, send.attempt.id, send.repeat, send.attempt_number)
        left_out = ("checkpoint",) if whole else ("checkpoint", "setup", "teardown", "launch")
        kept = {key: value for key, value in order.items() if key not in left_out and "\\x00needs." not in repr(value)}
        return {"run": ["true"], **kept, "rehearse": True}
