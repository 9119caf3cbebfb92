"""A results folder of many calls of `run` that were never made, for tests of its history."""

from pathlib import Path

from benchyard.model.plan import Metric, Plan, Point, Rules, RunSettings, Task, digest
from benchyard.model.records import Attempt, Ended, Met, Named, Opened, Ordered, Reset
from benchyard.store.folder import Folder
from benchyard.store.journal import Journal

TIME = Metric("time", unit="s", better="lower")
FIRST_NIGHT = 1_800_000_000  # 2027-01-15 08:00 UTC


class Nights:
    """Writes the records that `run` would, for a campaign with one parameter and one metric."""

    def __init__(self, path="results/c", metric=TIME, name="size", repeat=2):
        self.folder = Folder.create(Path(path))
        self.count = 0
        self._settings = RunSettings(repeat, rules=Rules(metrics=(metric,)))
        self._name = name
        self._metric = metric.name
        self._attempts = {}

    def run(self, values, *, fresh=True, repeats=None, tag="night-{}", code="", revisions=None, **conditions):
        """`values` gives each point's metric: None if its runs fail, and ... if they are reused.

        `code` stands for an input, and `conditions` may set the `commit`, `host`, `kernel` and `image`.
        """
        self.count += 1
        points = [Point(0, "local", (value,), digest(repr((value, code)).encode()), 0) for value in values]
        task = Task("c", (self._name,), revisions={self._name: revisions} if revisions else {})
        plan = Plan("c", tasks=[task], run_settings=[self._settings], points=points, inputs={"app.c": code})
        time = FIRST_NIGHT + 86400 * (self.count - 1)
        host = conditions.get("host", "box")
        measured = [point for point in points if values[point.values[0]] is not ...]

        records = []
        if fresh:
            records.append(Reset([run_id for point in measured for run_id in plan.run_ids(point)]))
        definition = self.folder.save_definition(plan, {})
        records.append(Opened(time, definition, "1", "laptop", git_commit=conditions.get("commit")))
        records.append(Met(host, {"kernel": conditions.get("kernel", "6.1")}))
        for repeat in repeats or range(1, self._settings.repeat + 1):
            for point in measured:
                records += self._attempt(point.run_id(repeat), values[point.values[0]], host, conditions.get("image"))
        if tag:
            records.append(Named(tag.format(self.count)))
        self.append(records)

    def append(self, records):
        journal = Journal(self.folder.journal)
        journal.append(records)
        journal.close()

    def _attempt(self, run_id, value, host, image):
        number = self._attempts.get(run_id, 0) + 1
        self._attempts[run_id] = number
        ordered = Ordered([Attempt(run_id, number, "runs/c/x", ())])
        if value is None:
            return [ordered, Ended(run_id, number, "failed", "exit", hosts=(host,))]
        return [ordered, Ended(run_id, number, "passed", hosts=(host,), metrics={self._metric: value}, image=image)]
