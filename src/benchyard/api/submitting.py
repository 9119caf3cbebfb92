"""`run --submit`: which runs can be left to a scheduler, and what the user is told of the others."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from benchyard.control.runs import Run
from benchyard.errors import InputError
from benchyard.model.plan import Plan, Point
from benchyard.model.site import Site, SiteKind
from benchyard.providers import abilities, registry
from benchyard.providers.settings import scheduler_site
from benchyard.runtime import secrets
from benchyard.runtime.context import HandOver
from benchyard.text.units import counted

# Every run's order is written out at once, and each job that may start runs by itself reads them all.
MOST_RUNS = 100_000


@dataclass(frozen=True)
class Submittable:
    """A selection of runs, divided by whether they need a controller."""

    runs: list[Run]  # those to submit, and those that have results
    sites: set[str]  # of those to submit
    left_out: list[str]  # a phrase for each group of the others
    notes: list[str]  # on what else waits for the next `run`

    def share_of(self, most_runs: int | None) -> int | None:
        """Each site's part of -j, since no controller will move runs' places between them."""
        if most_runs is None or not self.sites:
            return most_runs
        if most_runs < len(self.sites):
            raise InputError(f"with --submit, -j is shared out between {len(self.sites)} sites. Give at least that.")
        return most_runs // len(self.sites)

    def problems(self, hand_overs: Sequence[HandOver]) -> str | None:
        """What has not been submitted, once the schedulers have had their say."""
        lines = list(self.left_out)
        for hand_over in hand_overs:
            if hand_over.runs_left:
                lines.append(f"{counted(hand_over.runs_left, 'run')} on {hand_over.site}: {hand_over.reason}")
            elif hand_over.lacks_spares:
                lines.append(f"the spare jobs on {hand_over.site}, for retries and lost attempts: {hand_over.reason}")
        if not lines:
            return None
        return f"not everything was submitted. This is left to the next `benchyard run`:{_listed(lines)}"


def divide(plan: Plan, sites: Mapping[str, Site], runs: Sequence[Run], kept: Collection[Run]) -> Submittable:
    """`runs` are in the plan's order, and `kept` have results. Raises InputError if no other can be submitted."""
    kept = set(kept)
    to_make = [run for run in runs if run not in kept]
    reasons = _Reasons(plan, sites, {run.point for run in to_make})
    left: Counter[tuple[str, str]] = Counter()
    submitted = []
    for run in to_make:
        if reason := reasons.of(run.point):
            left[plan.tasks[plan.points[run.point].task].name, reason] += 1
        else:
            submitted.append(run)
    left_out = [f"{counted(count, 'run')} of {task}: {reason}" for (task, reason), count in left.items()]
    if left_out and not submitted:
        raise InputError(f"nothing can be submitted, as every run needs `benchyard run` to stay:{_listed(left_out)}")
    if len(submitted) > MOST_RUNS:
        raise InputError(f"--submit takes up to {MOST_RUNS:,} runs, not {len(submitted):,}. Select some with --where.")
    points = [plan.points[index] for index in dict.fromkeys(run.point for run in runs)]
    adaptive = dict.fromkeys(plan.tasks[point.task].name for point in points if plan.settings_of(point).adaptive)
    notes = [
        f"Adaptive repeats need a controller: {task} gets any further runs from the next `run`." for task in adaptive
    ]
    chosen = [run for run in runs if run in kept or not reasons.of(run.point)]
    return Submittable(chosen, {plan.points[run.point].site for run in submitted}, left_out, notes)


def why_site_needs_controller(site: Site, has_secrets: bool = False) -> str | None:
    name = f'the site "{site.label}"'
    if site.members:
        return f"{name} is a pool, and a controller shares out its runs"
    if not site.has_scheduler:
        return f"{name} has no scheduler"
    if site.kind is not SiteKind.BATCH or scheduler_site(site).deploys:
        return f"the hosts of {name} get their runs from a controller"
    settings = scheduler_site(site).settings
    if settings.job:
        return f"{name} works in a job that you hold, which is entered from the front end"
    if settings.max_node_hours is not None:
        return f"{name} has `max_node_hours`, which a controller keeps to"
    if has_secrets and not registry.batch_scheduler(scheduler_site(site)).job_environment.is_inherited:
        return f"jobs on {name} get their secrets from a controller, since no file may hold them"
    return None


def can_order_runs(site: Site) -> bool:
    """Whether a batch site can start runs after those that they need. A reservation does so within its one job."""
    site = scheduler_site(site)
    return site.reserves or abilities.can_wait_for_jobs(registry.scheduler(site))


def _listed(lines: Sequence[str]) -> str:
    return "".join(f"\n  {line.rstrip('.')}." for line in lines)


class _Reasons:
    """Why a point needs a controller. It must be asked about a point's needs before the point itself."""

    def __init__(self, plan: Plan, sites: Mapping[str, Site], to_make: Collection[int]) -> None:
        self._plan = plan
        self._sites = sites
        self._to_make = to_make
        self._has_secrets = bool(secrets.names(plan))
        self._of_points: dict[int, str | None] = {}
        self._of_sites: dict[str, str | None] = {}
        self._of_needs: dict[tuple[str, int], str | None] = {}

    def of(self, index: int) -> str | None:
        if index not in self._of_points:
            self._of_points[index] = self._of_point(self._plan.points[index])
        return self._of_points[index]

    def _of_point(self, point: Point) -> str | None:
        if point.site not in self._of_sites:
            self._of_sites[point.site] = why_site_needs_controller(self._sites[point.site], self._has_secrets)
        if reason := self._of_sites[point.site]:
            return reason
        if self._plan.pinned_hosts(point):
            return "it is pinned to hosts, and a controller gives up on those that are down"
        for position in point.needs:
            if (point.site, position) not in self._of_needs:
                self._of_needs[point.site, position] = self._of_need(point.site, position)
            if reason := self._of_needs[point.site, position]:
                return reason
        return None

    def _of_need(self, site_name: str, position: int) -> str | None:
        plan = self._plan
        need = plan.needs[position]
        task = plan.tasks[need.task].name
        awaited = [index for index in need.points if index in self._to_make]
        if not awaited:
            return None
        if any(plan.points[index].site != site_name for index in awaited):
            return f"it needs {task} on another site, and a controller carries the files over"
        if any(map(self.of, awaited)):
            return f"it needs {task}"
        if self._has_secrets:
            return f"it needs {task}, in whose files only a controller can put masked secrets back"
        site = self._sites[site_name]
        if not can_order_runs(site):
            return f'it needs {task}, and jobs on the site "{site.label}" cannot wait for each other'
        return None
