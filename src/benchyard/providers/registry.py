"""Finds providers by name, through the entry-point group `benchyard.providers`, and loads each on first use.

An entry point names a subclass of `Scheduler`, or of `Provider` for hosts that need no scheduler.
"""

import contextlib
import dataclasses
import functools
import pkgutil
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from benchyard.campaign.batch_scripts import BatchScript, ScriptDemands
from benchyard.campaign.site_keys import Key, TaskOnSite, keys_of
from benchyard.errors import InputError, Place, SiteError, shorten
from benchyard.model.plan import Resources
from benchyard.model.records import Target
from benchyard.model.site import DEPLOYED_HOST, ON_DEMAND_HOST, POOL, Site, SiteKind, SiteSettings
from benchyard.providers.directives import signs
from benchyard.providers.provider import Provider
from benchyard.providers.settings import SchedulerSite, job_id, scheduler_site

if TYPE_CHECKING:
    from benchyard.providers.base import BatchScheduler, Scheduler
    from benchyard.providers.batch import SchedulerProvider
    from benchyard.providers.directives.syntax import ScriptSyntax
    from benchyard.transport.relay import Relay

GROUP = "benchyard.providers"
# Reading the entry points adds a tenth to the time of a short campaign, so these two of ours are known without.
_WITHOUT_LOOKUP = {"local": "benchyard.providers.local:Local", "ssh": "benchyard.providers.ssh:Ssh"}
# Entry points have no order. Messages list these first, and the others by name.
_LISTED_FIRST = ("local", "ssh", "slurm", "lsf", "oar", "sge", "pbs", "kubernetes")
# These have other meanings in a site's description and in the journal.
_RESERVED_NAMES = (POOL, ON_DEMAND_HOST, DEPLOYED_HOST)


@functools.cache
def _entry_points() -> dict[str, set[str]]:
    """The classes, as module:name, that are registered under each name. Two packages may claim the same."""
    import importlib.metadata

    found = {name: {reference} for name, reference in _WITHOUT_LOOKUP.items()}
    for entry_point in importlib.metadata.entry_points(group=GROUP):
        name = entry_point.name.lower()
        if name not in _WITHOUT_LOOKUP and name not in _RESERVED_NAMES:
            found.setdefault(name, set()).add(entry_point.value)
    return found


def names() -> list[str]:
    installed = _entry_points().keys()
    return [name for name in _LISTED_FIRST if name in installed] + sorted(installed - set(_LISTED_FIRST))


@functools.cache
def provider(name: str) -> Provider:
    """Raises KeyError if there is no such provider, and InputError if it cannot be loaded."""
    references = [_WITHOUT_LOOKUP[name]] if name in _WITHOUT_LOOKUP else sorted(_entry_points()[name])
    if len(references) > 1:
        raise InputError(f'{" and ".join(references)} are both installed as the provider "{name}". Uninstall one.')
    try:
        loaded = _as_provider(pkgutil.resolve_name(references[0]))
        loaded.site_keys()  # so that a mistake in its settings shows here
        return loaded
    except Exception as error:  # importing someone else's code can raise anything
        problem = f"{type(error).__name__}: {shorten(str(error), 300).rstrip('.')}"
        advice = "Update or uninstall its package."
        raise InputError(f'the provider "{name}" cannot be loaded from {references[0]} ({problem}). {advice}') from None


def _as_provider(registered: Any) -> Provider:
    if isinstance(registered, type) and issubclass(registered, Provider):
        return registered()
    # Imported late, as a campaign with no scheduler needs neither.
    from benchyard.providers.base import Scheduler
    from benchyard.providers.batch import SchedulerProvider

    if not (isinstance(registered, type) and issubclass(registered, Scheduler)):
        raise TypeError("it is no subclass of Scheduler or Provider")
    if registered.__abstractmethods__:
        raise TypeError(f"it does not implement {', '.join(sorted(registered.__abstractmethods__))}")
    if registered.settings_type.site_kind is SiteKind.BATCH and not hasattr(registered, "job_environment"):
        raise TypeError("it has no job_environment")
    return SchedulerProvider(registered)


def settings_type(name: str) -> type[SiteSettings]:
    return provider(name).settings_type


def site_keys(name: str) -> Mapping[str, Key]:
    return provider(name).site_keys()


def check_task(site: Site, task: TaskOnSite) -> None:
    for part in site.parts():
        provider(part.provider).check_task(part, task)
    if "service" in task.order:
        from benchyard.providers import service_sites

        service_sites.check(site, task)


def list_hosts(site: Site, resources: Resources, earlier: Sequence[str]) -> list[str]:
    return _provider_of_pinned(site).list_hosts(site, resources, earlier)


def check_pinned(site: Site, hosts: Collection[str], total: int) -> None:
    _provider_of_pinned(site).check_pinned(site, hosts, total)


def _provider_of_pinned(site: Site) -> Provider:
    if site.members:
        advice = f"Choose one of its sites: {', '.join(member.name for member in site.members)}."
        raise ValueError(f'runs cannot be pinned to hosts on the pool "{site.name}". {advice}')
    return provider(site.provider)


@functools.cache
def script_syntaxes() -> dict[str, "ScriptSyntax"]:
    """Of the providers that read batch scripts. It loads them all, and leaves out a broken plug-in."""
    found = {}
    for name in names():
        with contextlib.suppress(InputError):
            if syntax := provider(name).script_syntax():
                found[name] = syntax
    return found


def batch_lines(text: str) -> list[str]:
    return signs.batch_lines(text)


@functools.cache
def directive_prefixes() -> dict[str, bool]:
    return {syntax.prefix: not syntax.stops_at_first_command for syntax in script_syntaxes().values()}


def read_script(script: BatchScript, site: Site | None, order: Mapping[str, Any]) -> ScriptDemands:
    from benchyard.providers.directives import fitting

    return fitting.read_script(script, script_syntaxes(), site, order)


def check_waits(command: Sequence[str], place: Place) -> None:
    if signs.may_submit(command[0]):
        from benchyard.providers.directives import fitting

        fitting.check_waits(command, script_syntaxes().values(), place)


def in_job(site: Site, job: str) -> Site:
    """The site as SITE@JOB means it. Raises ValueError with advice."""
    job = job_id(job)
    if not site.has_scheduler or "job" not in site_keys(site.provider):
        raise ValueError(f'the site "{site.name}" has no jobs to work in. Leave out @{job}.')
    return dataclasses.replace(site, settings=scheduler_site(site).settings.in_job(job))


def host_choice(site: Site) -> dict[str, object]:
    """Those of a site's keys that choose what kind of machine a run gets, where they are set."""
    choice: dict[str, object] = {"provider": site.provider}
    for name, key in keys_of(type(site.settings)).items():
        if key.chooses_hosts and getattr(site.settings, name):
            choice[name] = getattr(site.settings, name)
    if site.deploys:
        choice["deploy"] = site.settings.deployed_image
    return choice


def targets(site: Site) -> list[Target]:
    """The hosts of a site that is no pool, in order. For a scheduler, that is its front end."""
    return provider(site.provider).targets(site)


def kind_of(target: Target) -> SiteKind | None:
    """The kind of site that has this target. None for a host that is reached through a job."""
    if target.provider in (ON_DEMAND_HOST, DEPLOYED_HOST):
        return None
    return _provider_of(target).settings_type.site_kind


async def connect(target: Target) -> "Relay":
    return await _provider_of(target).connect(target)


async def wait_for_login(target: Target) -> bool:
    return await _provider_of(target).wait_for_login(target)


def site_of(name: str, target: Target) -> SchedulerSite:
    """As much of a site as it takes to watch and cancel its jobs, from the target in the journal."""
    return _scheduler_provider(_provider_of(target)).site_of(name, target)


def scheduler(site: Site) -> "Scheduler":
    """A new one, for a site that has a scheduler."""
    return _scheduler_provider(provider(site.provider)).scheduler_type(scheduler_site(site))


def batch_scheduler(site: Site) -> "BatchScheduler":
    """A new one, for a site whose jobs run scripts."""
    from benchyard.providers.base import BatchScheduler

    made = scheduler(site)
    assert isinstance(made, BatchScheduler)
    return made


def _provider_of(target: Target) -> Provider:
    """A target may come from the journal, and name a plug-in that has gone since."""
    try:
        return provider(target.provider)
    except KeyError:
        problem = f'there is work on {target.host} through the provider "{target.provider}", which is not installed'
        raise SiteError(f"{problem}. Install its package again.") from None


def _scheduler_provider(found: Provider) -> "SchedulerProvider":
    from benchyard.providers.batch import SchedulerProvider

    assert isinstance(found, SchedulerProvider)
    return found
