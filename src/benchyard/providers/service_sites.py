"""Refuses a task's `service` on a site that cannot run it as it is written."""

from benchyard.campaign.site_keys import TaskOnSite
from benchyard.errors import InputError
from benchyard.model.site import Site, SiteKind
from benchyard.transport.relay import BARE


def check(site: Site, task: TaskOnSite) -> None:
    """Raises InputError. Any site of a pool may get a run, but one that has too few hosts is only passed over."""
    problems = [_problem_with(part, task) for part in site.parts()]
    shortages = [_lack_of_hosts(part, task) for part in site.parts()]
    if all(shortages):
        problems += shortages
    for problem in problems:
        if problem:
            raise InputError(problem, task.key_places["service"])


def _problem_with(site: Site, task: TaskOnSite) -> str | None:
    service = task.order["service"]
    on_site = f'on the site "{site.label}"'
    if site.python == BARE:
        advice = "Install Python 3.8 or later there, or start the server in `setup`."
        return f"a service cannot run {on_site}, whose hosts have no Python. {advice}"
    if site.kind is SiteKind.BATCH and not site.packed and service.get("restart") != "run":
        advice = "Give the site `pack: true` or `nodes`, or give the service `restart: run`."
        return f"runs cannot share a service {on_site}, where each run is a job of its own. {advice}"
    if site.makes_hosts and service.get("container") != task.order.get("container"):
        advice = "Give the task a `container` that has both programs, and remove the service's."
        return f"a service cannot have a container of its own {on_site}, where a run's hosts have one image. {advice}"
    return None


def _lack_of_hosts(site: Site, task: TaskOnSite) -> str | None:
    resources = task.resources
    wanted = resources.nodes or resources.service_nodes + 1
    if not resources.service_nodes or site.has_scheduler or site.host_count >= wanted:
        return None
    advice = "Choose a site with more hosts, or remove the service's `nodes` to run it beside the command."
    return f'with its service a run needs {wanted} hosts, but the site "{site.label}" has {site.host_count}. {advice}'
