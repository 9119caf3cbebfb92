"""A user's own policy: a class with a method `priority`."""

import contextlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from benchyard.errors import InputError, Place, shorten, unknown
from benchyard.traces.model import SECOND, Trace, micros
from benchyard.traces.simulator.placements import Placement
from benchyard.traces.simulator.policies.base import Policy, TurnEstimate
from benchyard.traces.simulator.state import UNSET, RankKey, SimulatedJob, SimulationSettings

_LEAST_PERIOD_S = 0.001
_LONGEST_PERIOD_S = 1e12
# Attributes that users are likely to write, and what they mean.
_MISSPELT_ATTRIBUTES = {
    "preempts": "preempt",
    "preemptive": "preempt",
    "preemption": "preempt",
    "preemptible": "preempt",
    "overtakes": "overtake",
    "overtaking": "overtake",
    "every": "every_s",
}


class JobToRank(NamedTuple):
    """What `priority` is told of a job. The manual documents these fields."""

    id: str
    size: int
    submit_s: float
    duration_s: float
    walltime_s: float | None
    done_s: float
    waited_s: float
    running: bool


@contextlib.contextmanager
def _running_users_code(path: str) -> Iterator[None]:
    """What it prints must not end up among the figures. As a script can, it may import the files beside it."""
    folder = os.path.dirname(os.path.abspath(path))
    sys.path.append(folder)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(_describe(error), Place(path, _line_of(error, path))) from None
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)


def _describe(error: BaseException) -> str:
    problem = f"the policy raised {type(error).__name__}: {error}"
    if isinstance(error, AttributeError) and isinstance(error.obj, JobToRank):
        problem = problem.replace(JobToRank.__name__, "Job")  # users know it only as a job
        problem += f". A job has {', '.join(JobToRank._fields)}."
    return problem


def _line_of(error: BaseException, path: str) -> int:
    """The last line of the user's file that was involved, or 0."""
    if isinstance(error, SyntaxError):
        return error.lineno or 0
    lines = [frame.lineno or 0 for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    return lines[-1] if lines else 0


def _instantiate(path: str, class_name: str) -> Any:
    """A new instance of a policy class in this file. The name may be empty if there is only one."""
    if not Path(path).is_file():
        raise InputError(f"there is no file {path}. Name a policy like mine.py:Oldest.", Place("--policy"))
    loader = SourceFileLoader("benchyard_policy", path)
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = importlib.util.module_from_spec(spec)
    sys.modules[loader.name] = module
    with _running_users_code(path):
        # The loader itself would leave a __pycache__ beside the user's file.
        exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
        classes = {name: value for name, value in vars(module).items() if _is_policy_class(value)}
        if not classes:
            raise InputError("no class here has a method `priority(self, job)`. Add one.", Place(path))
        if not class_name and len(classes) > 1:
            raise InputError(f"there are several policies. Name one, as in {path}:{min(classes)}.", Place(path))
        if class_name and class_name not in classes:
            raise InputError(unknown("policy", class_name, classes), Place(path))
        return classes[class_name or min(classes)]()


def _is_policy_class(value: object) -> bool:
    return isinstance(value, type) and hasattr(value, "priority")


def _is_number(value: object) -> bool:
    # The plain types come first because that check is faster. NaN is the one value that differs from itself.
    return isinstance(value, int | float | Real) and value == value


class CustomPolicy(Policy):
    """`--policy FILE.py:CLASS`: asks the user's object for the priority of each job at every decision."""

    def __init__(self, placement: Placement, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(placement, trace, settings)
        if settings.policy.endswith(".py"):
            self._path = settings.policy
            class_name = ""
        else:
            self._path, _, class_name = settings.policy.rpartition(":")
        self._users_policy = _instantiate(self._path, class_name)
        self.preempts = bool(getattr(self._users_policy, "preempt", False))
        self.overtakes = bool(getattr(self._users_policy, "overtake", True))
        self._every_s = getattr(self._users_policy, "every_s", None)
        self._check_attributes()

    def _check_attributes(self) -> None:
        place = Place(self._path)
        for wrong, right in _MISSPELT_ATTRIBUTES.items():
            if hasattr(self._users_policy, wrong) and not hasattr(self._users_policy, right):
                raise InputError(f"`{wrong}` would have no effect. Call it `{right}`.", place)
        if self.preempts and not self.overtakes:
            raise InputError("a policy that preempts must also overtake. Remove one of the two.", place)
        if self._every_s is None:
            return
        if not isinstance(self._every_s, int | float) or not _LEAST_PERIOD_S <= self._every_s < _LONGEST_PERIOD_S:
            raise InputError(f"every_s must be a number of seconds, {_LEAST_PERIOD_S} or more.", place)

    def key_of(self, job: SimulatedJob) -> RankKey:
        return (), job.index  # it gets its priority in the next `schedule`

    def schedule(self) -> list[SimulatedJob]:
        if self.waiting:
            ranked = self.all_jobs() if self.preempts else self.waiting_jobs()
            with _running_users_code(self._path):
                for job in ranked:
                    job.key = self._priority(job), job.index
            self.sort_again()
        return super().schedule()

    def _priority(self, job: SimulatedJob) -> tuple[Any, ...]:
        trace_job = job.trace_job
        is_running = job.held is not None
        waited_until_us = job.since_us if is_running else self.now_us
        waited_us = waited_until_us - micros(trace_job.submit_s) - job.held_for_us
        shown = JobToRank(
            trace_job.id,
            trace_job.size,
            trace_job.submit_s,
            trace_job.duration_s,
            trace_job.walltime_s,
            job.progress_us(self.now_us) / SECOND,
            waited_us / SECOND,
            is_running,
        )
        priority = self._users_policy.priority(shown)
        parts = tuple(priority) if isinstance(priority, tuple | list) else (priority,)
        if not all(map(_is_number, parts)):
            problem = f"`priority` gave {shorten(repr(priority))} for job {shorten(trace_job.id)}."
            raise InputError(f"{problem} Return a number or a tuple of numbers.", Place(self._path))
        return parts

    def after_schedule(self, moved: list[SimulatedJob]) -> None:
        if self._every_s and self.waiting:
            period_us = micros(self._every_s)
            self.next_decision_us = (self.now_us // period_us + 1) * period_us
        else:
            self.next_decision_us = UNSET

    def estimate_turns(self, trace: Trace) -> TurnEstimate | None:
        if not self._every_s:
            return None
        return TurnEstimate(sum(job.duration_s for job in trace.jobs) / self._every_s, "every_s")
