"""--rehearse: a small plan that goes through everything but the measured commands."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from benchyard.campaign.planner import Planner
from benchyard.control.events import Send
from benchyard.model.plan import Plan, Point, Resources, RunSettings, digest
from benchyard.model.site import SiteKind
from benchyard.runtime.orders import Orders, TaskSettings
from benchyard.store.state import JournalState

# Points that agree in these keys are prepared alike.
_PREPARATION_KEYS = ("container", "host_setup", "modules", "activate", "venv", "tune", "service")
_KEYS_OF_THE_RUN_ITSELF = ("setup", "teardown", "launch", "service")
_NEEDED_FOLDER_MARK = "\0needs."  # how a placeholder such as `needs.build.dir` begins, after expansion


class Origin(NamedTuple):
    """What a point of a rehearsal stands for."""

    point: int  # its position in the campaign's own plan
    only_prepares: bool  # `setup`, `teardown`, `launch` and `service` are left out


class Rehearsal:
    """Makes the plan of a rehearsal.

    One point stands for all that are prepared alike. On a site of several hosts, a second prepares every host.
    """

    def __init__(self, planner: Planner, plan: Plan, points: Iterable[int]) -> None:
        # It searches nothing: its points are all listed.
        tasks = [msgspec.structs.replace(task, search=None, origin="listed", foreseen=()) for task in plan.tasks]
        self.plan = Plan(plan.name, plan.seed, tasks, inputs=plan.inputs)
        self.planner = planner
        self.origins: list[Origin] = []  # of each of its points
        seen = set()
        for index in points:
            point = plan.points[index]
            run_settings = plan.settings_of(point)
            settings = planner.order(index, point.run_id(1), 1, 1)
            preparation = [settings.get(key) for key in _PREPARATION_KEYS]
            likeness = repr([point.task, point.site, run_settings.inputs, run_settings.resources, preparation])
            if likeness not in seen:
                seen.add(likeness)
                self._rehearse(index, point, run_settings)

    def _rehearse(self, index: int, point: Point, run_settings: RunSettings) -> None:
        once = RunSettings(
            resources=run_settings.resources,
            inputs=run_settings.inputs,
            secrets=run_settings.secrets,
            engine=run_settings.engine,
            tune=run_settings.tune,
            service=run_settings.service,
        )
        self._add(point, once, Origin(index, only_prepares=bool(point.needs)))
        site = self.planner.sites[point.site]
        if run_settings.resources.hosts or self.plan.param_hosts(point):
            return  # a host that is down must not fail the rehearsal, and others may never be used
        if site.kind is SiteKind.HOSTS and 0 < run_settings.resources.nodes < site.host_count:
            on_every_host = msgspec.structs.replace(once, resources=Resources(nodes=0), service=None)
            self._add(point, on_every_host, Origin(index, only_prepares=True))

    def _add(self, point: Point, run_settings: RunSettings, origin: Origin) -> None:
        name = digest(f"rehearsal {len(self.origins)} of {point.digest}".encode())
        self.plan.points.append(Point(point.task, point.site, point.values, name, len(self.plan.run_settings)))
        self.plan.run_settings.append(run_settings)
        self.origins.append(origin)


class RehearsalOrders(Orders):
    """Makes the orders of a rehearsal, from the settings of the points that its own stand for."""

    def __init__(self, rehearsal: Rehearsal, journal_state: JournalState) -> None:
        super().__init__(rehearsal.planner, rehearsal.plan, journal_state)
        self._origins = rehearsal.origins

    def _task_settings(self, send: Send) -> TaskSettings:
        """Settings that name a needed run's folder are left out, since a rehearsal builds nothing."""
        origin = self._origins[send.point]
        settings = self._planner.order(origin.point, send.attempt.id, send.repeat, send.attempt_number)
        left_out = {"checkpoint"}
        if origin.only_prepares:
            left_out.update(_KEYS_OF_THE_RUN_ITSELF)
        kept: TaskSettings = {"run": ["true"], "rehearse": True}
        for key, value in settings.items():
            if key not in left_out and not _names_needed_folder(value):
                kept[key] = value
        return kept


def _names_needed_folder(setting: object) -> bool:
    """Whether any text in an expanded setting does, however deeply it is nested."""
    if isinstance(setting, dict):
        return any(map(_names_needed_folder, setting.items()))
    if isinstance(setting, list | tuple):
        return any(map(_names_needed_folder, setting))
    return isinstance(setting, str) and _NEEDED_FOLDER_MARK in setting
