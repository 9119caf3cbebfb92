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
from benchyard.traces.simulator.placements import Pool
from benchyard.traces.simulator.ranking import Policy
from benchyard.traces.simulator.state import Active, SimulationSettings

_LEAST_PERIOD_S = 0.001
_MISTAKEN = {
    **dict.fromkeys(("preempts", "preemptive", "preemption", "preemptible"), "preempt"),
    **dict.fromkeys(("overtakes", "overtaking"), "overtake"),
    "every": "every_s",
}


class Job(NamedTuple):
    """What `priority` is told."""

    id: str
    size: int
    submit_s: float
    duration_s: float
    walltime_s: float | None
    done_s: float
    waited_s: float
    running: bool


@contextlib.contextmanager
def _users_code(path: str) -> Iterator[None]:
    """What it prints must not end up among the figures. As a script can, it may import the files beside it."""
    sys.path.append(folder := os.path.dirname(os.path.abspath(path)))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        line = error.lineno if isinstance(error, SyntaxError) else frames[-1].lineno if frames else 0
        problem = f"the policy raised {type(error).__name__}: {error}"
        if isinstance(error, AttributeError) and isinstance(error.obj, Job):
            problem += f". A job has {', '.join(Job._fields)}."
        raise InputError(problem, Place(path, line or 0)) from None
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(folder)


def load(name: str) -> tuple[str, Any]:
    """The file, and a new instance of the class, from FILE.py:CLASS. With one such class, FILE.py is enough."""
    path, _, wanted = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not Path(path).is_file():
        raise InputError(f"there is no file {path}. Name a policy like mine.py:Oldest.", Place("--policy"))
    loader = SourceFileLoader("benchyard_policy", path)
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    with _users_code(path):
        exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
        classes = {
            key: value for key, value in vars(module).items() if isinstance(value, type) and hasattr(value, "priority")
        }
        if not classes:
            raise InputError("no class here has a method `priority(self, job)`. Add one.", Place(path))
        if not wanted and len(classes) > 1:
            raise InputError(f"there are several policies. Name one, as in {path}:{min(classes)}.", Place(path))
        if wanted and wanted not in classes:
            raise InputError(unknown("policy", wanted, classes), Place(path))
        return path, classes[wanted or min(classes)]()


class Custom(Policy):
    def __init__(self, pool: Pool, trace: Trace, settings: SimulationSettings) -> None:
        super().__init__(pool, trace, settings)
        self._path, self._theirs = load(settings.policy)
        for wrong, right in _MISTAKEN.items():
            if hasattr(self._theirs, wrong) and not hasattr(self._theirs, right):
                raise InputError(f"`{wrong}` would have no effect. Call it `{right}`.", Place(self._path))
        self.preempts = bool(getattr(self._theirs, "preempt", False))
        self.overtakes = bool(getattr(self._theirs, "overtake", True))
        if self.preempts and not self.overtakes:
            raise InputError("a policy that preempts must also overtake. Remove one of the two.", Place(self._path))
        self._every_s = getattr(self._theirs, "every_s", None)
        if self._every_s is not None and not (
            isinstance(self._every_s, int | float) and _LEAST_PERIOD_S <= self._every_s < 1e12
        ):
            raise InputError(f"every_s must be a number of seconds, {_LEAST_PERIOD_S} or more.", Place(self._path))

    def first_key(self, job: Active) -> tuple[Any, ...]:
        return (), job.index

    def hand_out(self) -> list[Active]:
        if self.waiting:
            asked = self.everyone() if self.preempts else (job for line in self.waiting.values() for job in line)
            with _users_code(self._path):
                for job in asked:
                    job.key = self._priority(job), job.index
            self.resort()
        return super().hand_out()

    def _priority(self, active: Active) -> tuple[Any, ...]:
        job = active.job
        now = self.now
        running = active.held is not None
        waited = (active.since if running else now) - micros(job.submit_s) - active.ran
        times = job.submit_s, job.duration_s, job.walltime_s, active.progress(now) / SECOND, waited / SECOND
        given = self._theirs.priority(Job(job.id, job.size, *times, running))
        parts = tuple(given) if isinstance(given, tuple | list) else (given,)
        if not all(isinstance(part, int | float | Real) and part == part for part in parts):
            problem = f"`priority` gave {shorten(repr(given))} for job {shorten(job.id)}."
            raise InputError(f"{problem} Return a number or a tuple of numbers.", Place(self._path))
        return parts

    def settle(self, moved: list[Active]) -> None:
        if self._every_s:
            period = micros(self._every_s)
            self.wake = (self.now // period + 1) * period if self.waiting else -1

    def turns(self, trace: Trace) -> tuple[float, str]:
        return sum(job.duration_s for job in trace.jobs) / self._every_s if self._every_s else 0, "every_s"
