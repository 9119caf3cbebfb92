"""A campaign's definition, with the way to plan it and the place of its results."""

import functools
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchyard.campaign import definition, document
from benchyard.campaign.definition import Definition
from benchyard.campaign.document import ListNode, MapNode, Node, ScalarNode
from benchyard.campaign.field_types import checked
from benchyard.errors import InputError, Place, ResultsError
from benchyard.model.plan import RESULTS_MARKER, Plan
from benchyard.text import quantities

if TYPE_CHECKING:
    from benchyard.campaign.planner import Planner

log = logging.getLogger("benchyard")
Names = str | Sequence[str] | None
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class CampaignSource:
    """A campaign as it was read from a file, from keyword arguments, or from the command line."""

    definition: Definition
    arguments: tuple[str, ...] = ()  # those that name it on a command line

    @classmethod
    def from_file(cls, path: PathLike) -> "CampaignSource":
        return cls(definition.from_file(Path(path)), (os.fspath(path),))

    def results_folder(self, given: PathLike | None = None) -> Path:
        base = self.definition.base
        path = Path(given) if given is not None else _short(base / "results" / self.definition.name)
        if base.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{path} holds the campaign itself. Give the results a folder of their own.", Place("-o"))
        for folder in (base, path.absolute()):
            if not document.is_unicode(str(folder)):
                raise InputError(f"the name of the folder {str(folder)!a} is not UTF-8. Rename it.")
        return path

    def planner(
        self,
        site: Names = None,
        chosen: Mapping[str, Any] | None = None,
        repeat: int | None = None,
        output: PathLike | None = None,
        fresh: bool = False,
    ) -> "Planner":
        """`chosen` has other values for parameters and vars, as --set gives them.

        Unless `fresh` is set, a host parameter may take the hosts that the last `run` into `output` had.
        """
        # Imported late, as the commands that read results only look for the folder.
        from benchyard.campaign.planner import Choices, Planner
        from benchyard.providers import registry

        if not isinstance(chosen, Mapping | None):
            raise InputError('expected a dict, as in set={"n": [1, 2]}.', Place("set"))
        nodes = {name.replace(" ", ""): _node(name, value) for name, value in (chosen or {}).items()}
        choices = Choices(as_list(site), nodes, checked_count("--repeat", repeat))
        if not fresh:
            choices = replace(choices, earlier_plan=functools.cache(lambda: self._last_plan(output)))
        planner = Planner(self.definition, choices, registry)
        for warning in dict.fromkeys(planner.warnings):
            log.warning(warning)
        return planner

    def _last_plan(self, output: PathLike | None) -> Plan | None:
        from benchyard.store.folder import Folder

        path = self.results_folder(output)
        if not (path / RESULTS_MARKER).exists():
            return None
        try:
            folder = Folder(path)
            return folder.plan(folder.journal_state()[0])
        except ResultsError:
            return None

    def points(
        self, site: Names, task: Names, where: str | None, chosen: Mapping[str, Any] | None
    ) -> list[dict[str, Any]]:
        """The selected points and those that they need, as `Campaign.plan` returns them."""
        from benchyard.control.needs.graph import NeedsGraph

        planner = self.planner(site, chosen)
        plan = planner.build()
        points = []
        for index in NeedsGraph(plan).closure(planner.select(as_list(task), where)):
            point = plan.points[index]
            entry: dict[str, Any] = {"task": plan.tasks[point.task].name}
            if len(planner.sites) > 1:
                entry["site"] = point.site
            entry["params"] = plan.params(point)
            points.append(entry)
        return points


def as_list(given: Names) -> list[str]:
    """One name may stand for a list of one."""
    if given is None:
        return []
    if isinstance(given, str | os.PathLike):
        return [os.fspath(given)]
    return list(given)


def checked_count(option: str, number: int | None) -> int | None:
    return None if number is None else checked(quantities.count(1), number, Place(option))


def current_folder() -> str | None:
    """None if it was removed, or its name is not text."""
    try:
        folder = os.getcwd()
    except OSError:
        return None
    return folder if document.is_unicode(folder) else None


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _node(name: str, value: Any) -> Node:
    if isinstance(value, ScalarNode | ListNode | MapNode):
        return value
    return document.from_python(value, f"set.{name}")
