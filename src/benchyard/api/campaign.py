"""A campaign: plan it, and run it."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchyard.api.results import Results
from benchyard.campaign import definition, document, keys
from benchyard.campaign.document import ListNode, MapNode, Node
from benchyard.campaign.field_types import checked
from benchyard.campaign.planner import Choices, Planner
from benchyard.errors import InputError, Place
from benchyard.text import quantities, values

log = logging.getLogger("benchyard")
Names = str | Sequence[str] | None
PathLike = str | os.PathLike[str]


def load(path: PathLike) -> "Campaign":
    """Read a campaign file. Raises InputError, with the file and line, if it is wrong."""
    return Campaign._of(definition.from_file(Path(path)), [os.fspath(path)])


class Campaign:
    """A campaign from keyword arguments, which are the keys of a campaign file.

    Paths are relative to the current folder. Nothing is written until `run`.
    """

    def __init__(self, **settings: Any) -> None:
        table = document.from_python(settings, "Campaign")
        assert isinstance(table, MapNode)
        self._definition = definition.from_table(table, Path.cwd())
        self._arguments: list[str] = []

    @classmethod
    def _of(cls, source: definition.Definition, arguments: list[str]) -> "Campaign":
        """`arguments` name the campaign on a command line."""
        campaign = cls.__new__(cls)
        campaign._definition = source
        campaign._arguments = arguments
        return campaign

    @property
    def name(self) -> str:
        return self._definition.name

    def __repr__(self) -> str:
        return f"<benchyard.Campaign {self.name}>"

    def plan(
        self,
        *,
        site: Names = None,
        task: Names = None,
        where: str | None = None,
        set: Mapping[str, Any] | None = None,
    ) -> list[dict[str, Any]]:
        """The points that `run` would measure with these arguments, in order, as `{"task": ..., "params": ...}`."""
        from benchyard.control.resume import with_needs

        planner = self._planner(site, set, None)
        plan = planner.build()
        points = [plan.points[index] for index in with_needs(plan, planner.select(_names(task), where))[0]]
        sited = len(planner.sites) > 1
        return [
            {
                "task": plan.tasks[point.task].name,
                **({"site": point.site} if sited else {}),
                "params": plan.params(point),
            }
            for point in points
        ]

    def run(
        self,
        *,
        output: PathLike | None = None,
        site: Names = None,
        jobs: int | None = None,
        task: Names = None,
        where: str | None = None,
        set: Mapping[str, Any] | None = None,
        repeat: int | None = None,
        retry_failed: bool = False,
        rerun: Names = None,
        fresh: bool = False,
        reuse: bool = False,
        tag: str | None = None,
        rehearse: bool = False,
    ) -> Results:
        """Run what is missing; the arguments are the options of `benchyard run`.

        Failed runs raise nothing: see `Results.ok`. Ctrl-C stops the runs in order, then raises KeyboardInterrupt.
        """
        from benchyard.api.launch import Launch

        launch = Launch(
            self,
            output=output,
            site=site,
            jobs=jobs,
            task=task,
            where=where,
            set=set,
            repeat=repeat,
            retry_failed=retry_failed,
            rerun=rerun,
            fresh=fresh,
            reuse=reuse,
            tag=tag,
            rehearse=rehearse,
        )
        results, interrupted = launch.run()
        if interrupted:
            raise KeyboardInterrupt
        return results

    def _output(self, given: PathLike | None) -> Path:
        base = self._definition.base
        path = Path(given) if given is not None else _short(base / "results" / self.name)
        if base.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{path} holds the campaign itself. Give the results a folder of their own.", Place("-o"))
        for folder in (base, path.absolute()):
            if not document.is_unicode(str(folder)):
                raise InputError(f"the name of the folder {str(folder)!a} is not UTF-8. Rename it.")
        return path

    def _planner(self, site: Names, chosen: Mapping[str, Any] | None, repeat: int | None) -> Planner:
        if not isinstance(chosen, Mapping | None):
            raise InputError('expected a dict, as in set={"n": [1, 2]}.', Place("set"))
        nodes = {name.replace(" ", ""): _node(name, value) for name, value in (chosen or {}).items()}
        planner = Planner(self._definition, Choices(_names(site), nodes, _count("--repeat", repeat)))
        for warning in dict.fromkeys(planner.warnings):
            log.warning(warning)
        return planner


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _names(given: Names) -> list[str]:
    return [] if given is None else [os.fspath(given)] if isinstance(given, str | os.PathLike) else list(given)


def _count(option: str, number: int | None) -> int | None:
    return None if number is None else checked(quantities.count(1), number, Place(option))


def _tag(tag: str | None) -> str | None:
    return None if tag is None else checked(keys.title, values.spell(tag), Place("--tag"))


def _node(name: str, value: Any) -> Node:
    return (
        value
        if isinstance(value, document.ScalarNode | ListNode | MapNode)
        else document.from_python(value, f"set.{name}")
    )
