"""Which points --task and --where ask for."""

from collections.abc import Collection, Mapping, Sequence

from benchyard.campaign.document import ScalarNode
from benchyard.campaign.field_types import Formula
from benchyard.campaign.sweep import Row
from benchyard.campaign.task import TaskDefinition
from benchyard.errors import InputError, Place, unknown
from benchyard.model.site import Site
from benchyard.text.expressions import Expression


class PointRequest:
    """A filter on points, also on those that are planned later. A task that lacks a name in `where` has none."""

    def __init__(
        self,
        tasks: Sequence[TaskDefinition],
        sites: Mapping[str, Site],
        task_names: Collection[str],
        where: str | None,
    ) -> None:
        self._tasks = tasks
        known = [task.name for task in tasks]
        for name in task_names:
            if name not in known:
                raise InputError(unknown("task", name, known), Place("--task"))
        # The positions of the tasks that may have such points.
        self.tasks = {number for number, task in enumerate(tasks) if not task_names or task.name in task_names}
        self.where: Expression | None = None
        if where is None:
            return
        if not isinstance(where, str):
            raise InputError('expected an expression as text, as in where="n > 1".', Place("where"))
        test: Expression = Formula().read(ScalarNode(Place("--where"), where), "--where")
        names = {
            number: {*tasks[number].names_on(sites.values()), "site.name", "site", "task"} for number in self.tasks
        }
        test.check_names(set().union(*names.values()))
        self.tasks = {number for number in self.tasks if test.names <= names[number]}
        self.where = test

    def has(self, number: int, row: Row, site: Site) -> bool:
        if number not in self.tasks:
            return False
        if self.where is None:
            return True
        _, _, scope = self._tasks[number].resolve(row, site)
        scope.update(site=site.name, task=self._tasks[number].name)
        return bool(self.where.evaluate(scope))

    def no_match_error(self) -> InputError:
        assert self.where
        problem = f"no point satisfies `{self.where.source}`"
        return InputError(f"{problem}. `benchyard plan` lists the points.", self.where.place)
