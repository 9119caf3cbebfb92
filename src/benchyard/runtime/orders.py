"""From the controller's decision to the order that an agent gets."""

import os
import re
from typing import Any

import msgspec

from benchyard.analysis.judge import reads_output
from benchyard.campaign.planner import Planner
from benchyard.control.events import Send
from benchyard.model.plan import Plan
from benchyard.store.state import JournalState

_PREPARATION = ("host_setup", "activate", "venv")


class Orders:
    def __init__(self, planner: Planner, plan: Plan, journal_state: JournalState) -> None:
        self._planner = planner
        self._plan = plan
        self._journal_state = journal_state
        self._base = str(planner.definition.base)
        self.needed = {need.task for need in plan.needs}

    def make(self, send: Send) -> dict[str, Any]:
        plan = self._plan
        attempt = send.attempt
        point = plan.points[send.point]
        run_settings = plan.settings_of(point)
        order = self._settings(send)
        order.update(do="run", id=attempt.id, n=attempt.n, dir=attempt.dir, base=self._base)
        order["inputs"] = run_settings.inputs
        if order.get("launch") == "once":
            del order["launch"]
        elif order.get("launch") == "mpi":
            order["launch"] = {"mpi": []}
        if "launch" in order or len(attempt.leases) > 1 or "reads_port" in order:
            order["port"] = 0  # the master's relay finds a free one
        if build := order.get("container", {}).get("build"):
            order["container"] = {**order["container"], "content": plan.inputs[os.path.normpath(build)]}
        if "container" in order and (beside := _beside(run_settings.inputs)):
            order["container"] = {**order["container"], "beside": beside}
        if asked := order.pop("resources", None):
            order["ranks"] = asked.get("ranks")
            resources = run_settings.resources
            order["takes"] = [resources.cpus, resources.gpus, resources.memory_bytes, resources.exclusive]
        if order.pop("tune", None) and run_settings.tune:
            order["tune"] = run_settings.tune
            order.setdefault("takes", [0, 0, 0, run_settings.resources.exclusive])
        if run_settings.monitors and send.repeat and not order.get("rehearse"):
            order["monitors"] = msgspec.to_builtins(run_settings.monitors)
        if "tune" in order or "monitors" in order:
            order["sudo"] = self._planner.sites[point.site].allows_sudo
        if order.pop("checkpoint", None):
            order["earlier_logs"] = f"attempt-{send.attempt_number - 1}"
        if not send.repeat:
            order["discard"] = True
        elif (
            point.task in self.needed
            or run_settings.checkpoint
            or run_settings.monitors
            or reads_output(run_settings.rules)
        ):
            order.update(keep=True, needed=point.task in self.needed)
        if send.repeat and (metric_files := {metric.file for metric in run_settings.rules.metrics if metric.file}):
            order["metric_files"] = sorted(metric_files)
        if point.needs:
            order["needs"] = {plan.tasks[plan.needs[need].task].name: self._dirs(need) for need in point.needs}
        _split_preparation(order)
        if send.warmups:
            aside = msgspec.structs.replace(attempt, dir=f"{attempt.dir}.warm-up-{attempt.n}")
            order.update(warmup=self.make(Send(aside, send.point, 0, 1)), warmups=send.warmups)
        return order

    def _settings(self, send: Send) -> dict[str, Any]:
        return self._planner.order(send.point, send.attempt.id, send.repeat, send.attempt_number)

    def _dirs(self, need: int) -> list[str]:
        results = (self._journal_state.of(run_id).result for run_id in self._plan.needed_ids(self._plan.needs[need]))
        return [result.dir for result in results if result and result.status == "passed" and result.dir]


def _beside(inputs: tuple[str, ...]) -> list[str]:
    """The files and folders next to the campaign's folder, or above it, that hold inputs. A container mounts them."""
    return sorted({found[0] for name in inputs if (found := re.match(r"(\.\./)+[^/]+", name))})


def _split_preparation(order: dict[str, Any]) -> None:
    """Preparation is shared between runs, so of `env` it gets only what is fixed, and what it names."""
    fixed = order.pop("env_fixed", ())
    steps = {key: order.pop(key) for key in _PREPARATION if key in order}
    steps = {key: step for key, step in steps.items() if step}
    if steps:
        words = set(re.findall(r"\w+", repr(steps).replace("\\n", " "))) if "env" in order else ()
        env = order.get("env", {})
        shared = {name: value for name, value in env.items() if name in fixed or name in words}
        order["prepare"] = {**steps, "env": shared}
        order["env"] = {name: value for name, value in env.items() if name not in shared}
