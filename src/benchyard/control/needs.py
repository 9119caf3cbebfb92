"""Which runs wait for which. Pure."""

from dataclasses import dataclass, field

from benchyard.control.runs import Run
from benchyard.model.plan import Plan
from benchyard.text.values import label


@dataclass(slots=True)
class _Gate:
    """The state of a need. `latest` is where in the journal the newest of its results stands."""

    unsettled: int = 0
    passed: int = 0
    latest: int = 0
    culprit: Run | None = None
    waiting: list[Run] = field(default_factory=list)


class Needs:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._gates: dict[int, _Gate] = {}
        self._feeds: dict[int, list[_Gate]] = {}

    def enrol(self, run: Run) -> None:
        plan = self._plan
        needs = self._plan.points[run.point].needs
        for need in needs:
            if need not in self._gates:
                gate = self._gates[need] = _Gate()
                for index in plan.needs[need].points:
                    gate.unsettled += plan.run_settings[plan.points[index].run_settings].repeat
                    self._feeds.setdefault(index, []).append(gate)
            self._gates[need].waiting.append(run)
        run.waits = len(needs)

    def settle(self, run: Run, position: int) -> list[Run]:
        """The run has its last word, at this position of the journal. Returns the runs that wait no longer."""
        free = []
        for gate in self._feeds.get(run.point, ()):
            gate.unsettled -= 1
            gate.latest = max(gate.latest, position)
            if run.state == "passed":
                gate.passed += 1
            elif not gate.culprit or (run.point, run.repeat) < (gate.culprit.point, gate.culprit.repeat):
                gate.culprit = run
            for waiting in () if gate.unsettled else gate.waiting:
                waiting.waits -= 1
                if not waiting.waits:
                    free.append(waiting)
        return free

    def changed_since(self, run: Run, position: int) -> bool:
        return any(self._gates[need].latest > position for need in self._plan.points[run.point].needs)

    def blocker(self, run: Run) -> str | None:
        """Why a run whose needs have all settled cannot be made."""
        plan = self._plan
        for need in plan.points[run.point].needs:
            gate = self._gates[need]
            wanted = plan.needs[need]
            name = plan.tasks[wanted.task].name
            if wanted.any and not gate.passed:
                return f"needs a run of {name}, and none passed"
            if gate.culprit and not wanted.any:
                culprit = f"{name} {label(plan.params(plan.points[gate.culprit.point]))}".strip()
                return f"needs {culprit}, which {'failed' if gate.culprit.state == 'failed' else 'was skipped'}"
        return None
