"""Whether stored results come from the hosts that a site has today, and from what those hosts have installed."""

import asyncio
import logging
import os
import socket
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from benchyard.agent.protocol import requests
from benchyard.campaign.planner import Planner
from benchyard.errors import SiteError, shorten
from benchyard.model.plan import Plan, digest
from benchyard.model.records import Target
from benchyard.model.site import Site, SiteKind
from benchyard.providers import health, registry
from benchyard.reuse.stored import Change, StoredRun, StoredRuns
from benchyard.reuse.survey import DependencyState, Survey
from benchyard.reuse.usage import Dependency
from benchyard.reuse.uses import Uses
from benchyard.transport.loop_thread import LoopThread
from benchyard.transport.relay import BARE

log = logging.getLogger("benchyard")

_MOST_NAMES = 2000
_MOST_SEARCH_PATHS = 20
ANSWER_WITHIN_S = 60


def works_here(site: Site) -> bool:
    """Whether its runs, or some of them, work in the campaign's own folder."""
    return any(
        not part.makes_hosts and not part.deploys and registry.targets(part)[0].in_place for part in site.parts()
    )


def site_state(site: Site) -> DependencyState:
    """A digest of the keys that decide on which machines a site's runs land."""
    parts = []
    for part in site.parts():
        placement = registry.host_choice(part)
        if part.kind is SiteKind.THIS_MACHINE:
            placement["machine"] = [socket.gethostname().partition(".")[0], os.uname().machine, os.cpu_count()]
        parts.append(placement)
    return DependencyState(digest(msgspec.json.encode(parts, order="sorted")))


class SiteChanges:
    """Finds changes to the sites' own descriptions. It asks no host."""

    def __init__(self, plan: Plan, sites: Mapping[str, Site], surveys: Mapping[int, Survey]) -> None:
        self._plan = plan
        self.today = {Dependency("site", name).key: site_state(site) for name, site in sites.items()}
        # The hosts of each site that lists them all.
        self._listed = {
            name: {target.host for part in site.parts() for target in registry.targets(part)}
            for name, site in sites.items()
            if all(part.kind is SiteKind.HOSTS for part in site.parts())
        }
        self._changed: dict[tuple[int, str], Change] = {}  # by snapshot and site
        for snapshot, survey in surveys.items():
            for name, site in sites.items():
                dependency = Dependency("site", name)
                then = survey.state(dependency)
                now = self.today[dependency.key]
                if then and not then.is_same(now):
                    what = "the machine" if site.kind is SiteKind.THIS_MACHINE else f'where the site "{name}" runs'
                    self._changed[snapshot, name] = Change(what, False, (dependency.key, then.version, now.version))

    def __bool__(self) -> bool:
        return bool(self._listed or self._changed)

    def of(self, run: StoredRun) -> Iterator[Change]:
        site = self._plan.points[run.point].site
        # Only a run that has ended counts. A job that still waits with the site's old settings is replaced anyway.
        if run.last and (change := self._changed.get((run.snapshot, site))):
            yield change
        if run.last and not run.is_checkpoint and site in self._listed:  # a checkpoint may move to another host
            listed = self._listed[site]
            for host in sorted(set(run.last.hosts) - listed):
                text = f'the hosts of the site "{site}" ({host} is no longer one)'
                yield Change(text, True, (f"hosts {site}", host, digest(" ".join(sorted(listed)).encode())))


class _UsedImage(NamedTuple):
    """A container's image."""

    engine: tuple[str, ...]
    name: str  # empty for one that is built from a Dockerfile


@dataclass
class _Question:
    """What to ask one host, and the runs that the answer is about."""

    runs: dict[str, StoredRun] = field(default_factory=dict)  # by id
    names: set[str] = field(default_factory=set)
    search_paths: set[str] = field(default_factory=set)
    images: set[_UsedImage] = field(default_factory=set)


class InstalledChanges:
    """Changes to programs that a survey does not cover: on other hosts, on a PATH that `activate` set, and in images.

    Nothing was recorded of those programs, so they are judged by the time at which they last changed.
    """

    def __init__(self, planner: Planner, plan: Plan, uses: Uses, past: StoredRuns) -> None:
        self._plan = plan
        self._uses = uses
        self._past = past
        self._image_names: dict[int, str] = {}  # by point
        self._targets = {name: askable_targets(site) for name, site in planner.sites.items()}

    def find(self, runs: Sequence[StoredRun]) -> dict[str, list[Change]]:
        """Connects to the hosts that these runs were made on, or to their scheduler's front end."""
        questions: defaultdict[Target, _Question] = defaultdict(_Question)
        for run in runs:
            for target in made_on(run, self._targets[self._plan.points[run.point].site]):
                self._add(run, target, questions)
        found: defaultdict[str, list[Change]] = defaultdict(list)
        if not questions:
            return found
        answers = _ask_all(questions)
        for (target, question), answer in zip(questions.items(), answers, strict=True):
            if not answer:
                continue
            images = dict(zip(sorted(question.images), answer["images"], strict=True))
            for run in question.runs.values():
                found[run.id] += self._changed_files(run, target, answer["files"])
                found[run.id] += self._changed_image(run, target, images)
        return found

    def _add(self, run: StoredRun, target: Target, questions: defaultdict[Target, _Question]) -> None:
        """Add what a run uses to the question for its host, unless the survey or the run's id covers that."""
        service_image = self._service_image(run)
        if service_image:
            questions[target].images.add(service_image)
            questions[target].runs[run.id] = run
        image = self._image(run)
        search_path = _search_path(run)
        is_surveyed = target.in_place and not search_path
        if is_surveyed and not image:
            return
        if image and not image.name:
            return  # an image that is built is named for its content, which is an input
        question = questions[target]
        question.runs[run.id] = run
        if image:
            question.images.add(image)
        elif len(question.search_paths) < _MOST_SEARCH_PATHS:
            question.search_paths.add(search_path)
            question.names |= self._uses.of_task[self._plan.points[run.point].task].names

    def _image(self, run: StoredRun) -> _UsedImage | None:
        engine = self._plan.settings_of(self._plan.points[run.point]).engine
        if engine is None:
            return None
        if run.point not in self._image_names:
            self._image_names[run.point] = self._uses.expanded_settings(run.point)["container"].get("image", "")
        return _UsedImage(engine, self._image_names[run.point])

    def _service_image(self, run: StoredRun) -> _UsedImage | None:
        """Only one that has a name. An image that is built is named for its content, which is an input."""
        service = self._plan.settings_of(self._plan.points[run.point]).service
        if not service or service.engine is None:
            return None
        name = self._uses.expanded_settings(run.point)["service"]["container"].get("image")
        return _UsedImage(service.engine, name) if name else None

    def _changed_files(self, run: StoredRun, target: Target, answer: Mapping[str, Any]) -> Iterator[Change]:
        if self._image(run):
            return
        for name, (path, changed) in answer.get(_search_path(run), {}).items():
            is_surveyed = target.in_place and "/" in name
            if is_surveyed or not run.started_before(changed) or self._past.was_busy(changed):
                continue
            usage = self._uses.of_point(run.point)
            is_only_for_other_points = name in self._uses.of_task[self._plan.points[run.point].task].words - usage.words
            if not is_only_for_other_points and name not in usage.written:
                yield Change(f"{path} on {target.host}", False, (f"file {target.host}:{path}", "", str(changed)))

    def _changed_image(
        self, run: StoredRun, target: Target, images: Mapping[_UsedImage, list[str]]
    ) -> Iterator[Change]:
        if not run.last or registry.kind_of(target) is SiteKind.BATCH:
            return
        used = {self._service_image(run): run.last.service_image, self._image(run): run.last.image}
        for image, then in used.items():
            digests = images.get(image) if image else None
            if image and then and digests and then.rpartition(":")[2] not in digests:
                yield Change(f"the image {image.name}", True, (f"image {image.name}", then, digests[0]))


def askable_targets(site: Site) -> list[Target]:
    return [target for part in site.parts() if _can_be_asked(part) for target in registry.targets(part)]


def made_on(run: StoredRun, targets: Sequence[Target]) -> list[Target]:
    """The hosts among its site's targets on which a run was made, or the front end that submitted it."""
    if not run.last or not run.last.started:
        return []
    hosts = run.last.hosts
    return [target for target in targets if registry.kind_of(target) is not SiteKind.HOSTS or target.host in hosts]


def _can_be_asked(site: Site) -> bool:
    """Whether its hosts can be asked. Pods and deployed nodes are gone, and a host with no Python cannot answer."""
    return not site.makes_hosts and not site.deploys and site.python != BARE


def _search_path(run: StoredRun) -> str:
    """The PATH that a run had, or nothing if that was its host's own."""
    return run.last.env.get("PATH", "") if run.last else ""


def _ask_all(questions: Mapping[Target, _Question]) -> list[dict[str, Any] | None]:
    """The answer of each host, or None. It uses a thread, as the caller's may have an event loop already."""

    async def gather() -> list[dict[str, Any] | None]:
        return await asyncio.gather(*(_ask(target, question) for target, question in questions.items()))

    loop_thread = LoopThread()
    try:
        return loop_thread.call(gather())
    finally:
        loop_thread.close()


async def _ask(target: Target, question: _Question) -> dict[str, Any] | None:
    names = sorted((name for name in question.names if name.isprintable()), key=len)[:_MOST_NAMES]
    try:
        async with asyncio.timeout(ANSWER_WITHIN_S):
            relay = await health.connect(target)
            try:
                answer: dict[str, Any] = await relay.ask(
                    requests.programs,
                    names=names,
                    search_paths=sorted(question.search_paths),
                    images=[(image.engine, image.name) for image in sorted(question.images)],
                )
            finally:
                await relay.close()
    except (SiteError, TimeoutError) as error:
        log.info(f"Could not check that the programs on {target.host} are unchanged: {shorten(str(error), 200)}")
        return None
    return answer
