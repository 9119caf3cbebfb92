"""The hosts that a site gives to host parameters."""

from collections.abc import Callable, Sequence

from benchyard.campaign.field_types import expand, placeholders
from benchyard.campaign.settings import TaskSettings
from benchyard.campaign.site_keys import ProviderRegistry
from benchyard.errors import InputError, Place, SiteError
from benchyard.model.plan import Plan, Resources
from benchyard.model.site import Site


class HostLists:
    """Lists each site's hosts once for a planning, so that all tasks get the same. A scheduler is asked for its own."""

    def __init__(
        self, providers: ProviderRegistry, earlier_plan: Callable[[], Plan | None], warnings: list[str]
    ) -> None:
        """`earlier_plan` reads the plan of the last `run`, which has the hosts that were listed then."""
        self._providers = providers
        self._earlier_plan = earlier_plan
        self._warnings = warnings
        self._listed: dict[tuple[str, Resources], tuple[str, ...]] = {}

    def of(self, task: str, site: Site, settings: TaskSettings, place: Place) -> tuple[str, ...]:
        choice = Resources()
        if site.has_scheduler and not site.reserves:
            choice = _choice_of_queue(site, settings)
        if (site.name, choice) not in self._listed:
            self._listed[site.name, choice] = self._list(task, site, choice, place)
        return self._listed[site.name, choice]

    def _list(self, task: str, site: Site, choice: Resources, place: Place) -> tuple[str, ...]:
        earlier = self._earlier_hosts(task, site) if site.has_scheduler else ()
        try:
            return tuple(self._providers.list_hosts(site, choice, earlier))
        except ValueError as error:
            raise InputError(str(error), place) from None
        except SiteError as error:
            problem = f'the hosts of the site "{site.name}" cannot be listed: {str(error).rstrip(".")}.'
            if not earlier:
                raise SiteError(problem) from None
            self._warnings.append(f"{problem} Going on with those of the last run.")
            return tuple(earlier)

    def _earlier_hosts(self, task: str, site: Site) -> Sequence[str]:
        """Those of the same task, or else of any."""
        plan = self._earlier_plan()
        tasks = plan.tasks if plan else []
        by_task = {other.name: other.site_hosts[site.name] for other in tasks if site.name in other.site_hosts}
        return by_task.get(task) or next(iter(by_task.values()), ())


def _choice_of_queue(site: Site, settings: TaskSettings) -> Resources:
    """Those of a task's `resources` that say which hosts its jobs may get, and are the same for all its points."""
    written = settings.tree.get("resources", {})
    scope = settings.scope({"site.name": site.name})
    known = {"site.name", *settings.vars}
    fixed = {}
    for key in written.keys() & {"queue", "options"}:
        if all(settings.reads(placeholder) <= known for placeholder in placeholders(written[key])):
            fixed[key] = expand(written[key], scope)
        elif key == "queue":
            problem = "the hosts are listed before there is any point, so `queue` cannot depend on a parameter"
            advice = "Describe a site for each queue, and give --site for each."
            raise InputError(f"{problem}. {advice}", settings.table.keys["resources"])
    return Resources(queue=fixed.get("queue"), options=tuple(fixed.get("options", ())))
