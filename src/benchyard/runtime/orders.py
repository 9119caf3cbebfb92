"""From the controller's decision to the order that an agent gets."""

import os
import re
from collections.abc import Collection
from typing import Any, cast

import msgspec

from benchyard.agent.protocol.orders import ContainerSettings, Preparation, RunOrder, TuneSettings
from benchyard.agent.rules.capacity import ResourceRequest
from benchyard.analysis.judge import reads_output
from benchyard.campaign import modules
from benchyard.campaign.planner import Planner
from benchyard.control.events import Send
from benchyard.model.plan import Plan, Point, RunSettings
from benchyard.model.site import Site
from benchyard.store.state import JournalState
from benchyard.text.placeholders import late
from benchyard.transport.relay import BARE

# A task's keys, with their values for one attempt. Only those that the campaign file gives are there.
TaskSettings = dict[str, Any]

# The keys that mean the same in a task and in an order.
_COPIED_KEYS = frozenset(
    ("setup", "teardown", "wrap", "shell", "workdir", "timeout", "env", "templates", "rehearse", "unread_scripts")
)
_PREPARATION_KEYS = ("host_setup", "activate", "venv")


class Orders:
    """Makes the `run` orders of one plan."""

    def __init__(self, planner: Planner, plan: Plan, journal_state: JournalState) -> None:
        self._planner = planner
        self._plan = plan
        self._journal_state = journal_state
        self._base = str(planner.definition.base)
        self.needed = plan.needed_tasks()
        # By a need's position in the plan. All its runs have settled before any run that has it is ordered.
        self._cached_folders: dict[int, list[str]] = {}

    def make(self, send: Send, with_needs: bool = True) -> RunOrder:
        attempt = send.attempt
        point = self._plan.points[send.point]
        run_settings = self._plan.settings_of(point)
        settings = self._task_settings(send)
        order: RunOrder = {
            "do": "run",
            "id": attempt.id,
            "n": attempt.n,
            "dir": attempt.dir,
            "base": self._base,
            "run": settings["run"],
            "inputs": run_settings.inputs,
        }
        if len(attempt.leases) > 1:
            order["needs_port"] = True
        if len(settings) > 1:  # else it has only `run`, as the shortest runs do
            if "modules" in settings:
                _load_modules_first(settings, self._planner.sites[point.site])
            self._add_task_settings(order, settings, run_settings)
            if "service" in settings:
                self._add_service(order, settings, send)
        if settings.get("checkpoint"):
            order["checkpoint"] = True
            order["earlier_logs"] = f"attempt-{send.attempt_number - 1}"
        is_warmup = not send.repeat
        if is_warmup:
            order["discard"] = True
        else:
            self._add_measurement(order, point, run_settings)
        if "tune" in order or "monitors" in order:
            order["sudo"] = self._planner.sites[point.site].allows_sudo
        if point.needs and with_needs:
            self._add_needs(order, send.point)
        if send.warmups:
            warmup_attempt = msgspec.structs.replace(attempt, dir=f"{attempt.dir}.warm-up-{attempt.n}")
            order["warmup"] = self.make(Send(warmup_attempt, send.point, 0, 1, warms_repeat=send.repeat), with_needs)
            order["warmup"].pop("needed_folders", None)  # they are those of its run
            order["warmups"] = send.warmups
        return order

    def reads_attempt_number(self, point: int) -> bool:
        return self._planner.reads_attempt_number(point)

    def _task_settings(self, send: Send) -> TaskSettings:
        return self._planner.order(send.point, send.attempt.id, send.repeat, send.attempt_number)

    def _add_task_settings(self, order: RunOrder, settings: TaskSettings, run_settings: RunSettings) -> None:
        order.update(cast(RunOrder, {key: value for key, value in settings.items() if key in _COPIED_KEYS}))
        if "secrets" in settings:
            order["secret_names"] = settings["secrets"]
        launch = settings.get("launch", "once")
        if launch != "once":
            order["launch"] = {"mpi": []} if launch == "mpi" else launch
        if "launch" in order or settings.get("reads_port"):
            order["needs_port"] = True
        if "container" in settings:
            order["container"] = self._container(settings["container"], run_settings.inputs)
        resources = run_settings.resources
        if settings.get("resources"):
            order["ranks"] = settings["resources"].get("ranks")
            order["takes"] = ResourceRequest(
                resources.cpus, resources.gpus, resources.memory_bytes, resources.exclusive
            )
        if settings.get("tune") and run_settings.tune:
            order["tune"] = cast(TuneSettings, run_settings.tune)
            order.setdefault("takes", ResourceRequest(exclusive=resources.exclusive))
        _add_preparation(order, settings)
        if "trees" in settings:
            _add_trees(order, settings["trees"])

    def _add_service(self, order: RunOrder, settings: TaskSettings, send: Send) -> None:
        from benchyard.model.services import group_of
        from benchyard.runtime.service_orders import service_order

        point = self._plan.points[send.point]
        run_settings = self._plan.settings_of(point)
        resources = run_settings.resources
        group = group_of(self._plan, point, send.repeat or send.warms_repeat)
        assert group and run_settings.service
        # An instance that an earlier `benchyard run` has left may have started from other files.
        instance = f"{group.service}.{group.round}.{len(self._journal_state.snapshots)}"
        order["service"] = service_order(order, settings, run_settings.service, instance)
        if "container" in settings["service"]:
            order["service"]["container"] = self._container(settings["service"]["container"], run_settings.inputs)
        order["takes"] = ResourceRequest(resources.cpus, resources.gpus, resources.memory_bytes, exclusive=True)

    def _container(self, given: ContainerSettings, inputs: Collection[str]) -> ContainerSettings:
        container = given.copy()
        if container.get("build"):
            container["content"] = self._plan.inputs[os.path.normpath(container["build"])]
        if beside := _outside_the_campaign(inputs):
            container["beside"] = beside
        return container

    def _add_measurement(self, order: RunOrder, point: Point, run_settings: RunSettings) -> None:
        """What a warm-up does without: monitors, and a folder that is kept to be read."""
        if run_settings.monitors and not order.get("rehearse"):
            order["monitors"] = msgspec.to_builtins(run_settings.monitors)
        is_needed = point.task in self.needed
        if is_needed or run_settings.checkpoint or run_settings.monitors or reads_output(run_settings.rules):
            order["keep"] = True
            order["needed"] = is_needed
        if metric_files := {metric.file for metric in run_settings.rules.metrics if metric.file}:
            order["metric_files"] = sorted(metric_files)

    def _add_needs(self, order: RunOrder, index: int) -> None:
        """All needed folders are brought to the host. The agent is told only of those that the settings name."""
        plan = self._plan
        order["needed_folders"] = {need: self._folders_of(need) for need in plan.points[index].needs}
        named = self._planner.named_needs(index)
        for need, folders in order["needed_folders"].items():
            task = plan.tasks[plan.needs[need].task].name
            if task in named:
                order.setdefault("needs", {})[task] = folders

    def _folders_of(self, need: int) -> list[str]:
        """Those of a need's runs that have passed."""
        if need not in self._cached_folders:
            results = map(self._journal_state.result, self._plan.needed_ids(self._plan.needs[need]))
            passed = [result for result in results if result and result.status == "passed"]
            self._cached_folders[need] = [result.dir for result in passed if result.dir]
        return self._cached_folders[need]


def _outside_the_campaign(inputs: Collection[str]) -> list[str]:
    """The files and folders next to the campaign's folder, or above it, that hold inputs."""
    matches = [re.match(r"(\.\./)+[^/]+", name) for name in inputs]
    return sorted({match[0] for match in matches if match})


def _add_trees(order: RunOrder, trees: dict[str, str]) -> None:
    """A tree has no `.git`. Git must not look further up, where a build would find the user's own repository."""
    order["trees"] = trees
    order["env"] = {"GIT_CEILING_DIRECTORIES": late(f"{min(trees)}.dir") + "/..", **order.get("env", {})}


def _load_modules_first(settings: TaskSettings, site: Site) -> None:
    """They are loaded for `host_setup`, which may compile, and again for `activate`, whose result serves the runs."""
    if not modules.has_posix_shell(settings):
        return  # planning lets that pass only if there is none to load
    # Such a host cannot be asked later whether a default version has changed.
    needs_versions = any(part.python == BARE for part in site.parts())
    loading = modules.loading_script(settings["modules"], needs_versions)
    settings["activate"] = loading + settings.get("activate", "")
    host_setup = settings.get("host_setup")
    if isinstance(host_setup, str):
        settings["host_setup"] = loading + host_setup
    elif host_setup:
        settings["host_setup"] = [*modules.in_shell(f'{loading}exec "$@"', settings.get("shell")), *host_setup]


def _add_preparation(order: RunOrder, settings: TaskSettings) -> None:
    """Preparation is shared between runs, so of `env` it gets only what is fixed, and what it names."""
    steps = {key: settings[key] for key in _PREPARATION_KEYS if settings.get(key)}
    if not steps:
        return
    env = order.get("env", {})
    shared_names = set(settings.get("env_fixed", ()))
    if env:
        shared_names.update(re.findall(r"\w+", repr(steps).replace("\\n", " ")))
    shared_env = {name: value for name, value in env.items() if name in shared_names}
    order["prepare"] = cast(Preparation, {**steps, "env": shared_env})
    order["env"] = {name: value for name, value in env.items() if name not in shared_names}
