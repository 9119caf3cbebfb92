"""Serves a site that has a scheduler. Its one target is the front end: this machine, or the site's `login`."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from benchyard.campaign.site_keys import Key, TaskOnSite, keys_of
from benchyard.errors import shorten
from benchyard.model.plan import Resources, digest
from benchyard.model.records import Target
from benchyard.model.site import Site
from benchyard.providers import abilities, local, ssh
from benchyard.providers.base import Scheduler
from benchyard.providers.directives.syntax import ScriptSyntax
from benchyard.providers.provider import Provider
from benchyard.providers.settings import SchedulerSettings, SchedulerSite, scheduler_site
from benchyard.transport.relay import Relay

# A key whose `stored_as` is one of these has a field of its own in a Target. All others go into `Target.settings`.
_TARGET_FIELDS = {f"Target.{field}": field for field in ("cluster", "namespace", "flags", "image")}


class SchedulerProvider(Provider):
    """The provider for one class of scheduler."""

    settings_type: type[SchedulerSettings]

    def __init__(self, scheduler_type: type[Scheduler]) -> None:
        self.scheduler_type = scheduler_type
        self.settings_type = scheduler_type.settings_type

    def site_keys(self) -> Mapping[str, Key]:
        site_keys = dict(super().site_keys())
        for name, ability in abilities.NEEDED_FOR_KEY.items():
            if not issubclass(self.scheduler_type, ability):
                site_keys.pop(name, None)
        return site_keys

    def check_task(self, site: Site, task: TaskOnSite) -> None:
        scheduler_site(site).settings.check_task(site, task)

    def list_hosts(self, site: Site, resources: Resources, earlier: Sequence[str]) -> list[str]:
        """It asks the scheduler, and submits nothing."""
        from benchyard.providers import host_listing

        self._require_named_hosts(site)
        scheduler = self.scheduler_type(scheduler_site(site))
        return host_listing.list_hosts(scheduler, self.connect, self.targets(site)[0], resources, earlier)

    def check_pinned(self, site: Site, hosts: Collection[str], total: int) -> None:
        """Whether the scheduler has these hosts is found out when the campaign runs."""
        self._require_named_hosts(site)
        for host in hosts:
            if not re.fullmatch(r"\w[\w.-]*", host, re.ASCII):
                raise ValueError(f'"{shorten(host)}" is no name of a node. Write it as the scheduler lists it.')
        nodes = scheduler_site(site).settings.nodes
        if nodes and total > nodes.most:
            problem = f'runs are pinned to {total:,} hosts, but the site "{site.name}" reserves {nodes.most:,}'
            raise ValueError(f"{problem}. Raise its `nodes`.")

    def _require_named_hosts(self, site: Site) -> None:
        """The hosts of a job that the user holds are known without that ability."""
        if not issubclass(self.scheduler_type, abilities.NamedHosts) and not scheduler_site(site).settings.job:
            problem = f'the provider {site.provider} cannot ask for hosts by name, so the site "{site.name}" cannot'
            raise ValueError(f"{problem} take pinned runs. Use a site that can, such as one with `provider: ssh`.")

    def script_syntax(self) -> ScriptSyntax | None:
        if issubclass(self.scheduler_type, abilities.ReadsScripts):
            return self.scheduler_type.script_syntax
        return None

    def targets(self, site: Site) -> list[Target]:
        site = scheduler_site(site)
        settings = site.settings
        stored = {name: value for name, value in settings.stored_values().items() if value not in (None, ())}
        in_own_fields = {field: stored.pop(name) for name, field in _TARGET_FIELDS.items() if name in stored}
        target = msgspec.structs.replace(
            _front_end(site),
            provider=site.provider,
            job=settings.job,
            packed=settings.packed,
            keep=settings.keep,
            lost_after_s=settings.lost_after,
            terms=_job_settings_digest(site),
            settings=msgspec.json.encode(stored).decode() if stored else None,
            **in_own_fields,
        )
        return [target]

    def site_of(self, name: str, target: Target) -> SchedulerSite:
        """As much of a site as it takes to watch and cancel its jobs, when the campaign file is gone or has changed."""
        stored: dict[str, Any] = msgspec.json.decode(target.settings or "{}")
        stored |= {name: getattr(target, field) for name, field in _TARGET_FIELDS.items() if getattr(target, field)}
        values = {
            "login": target.login,
            "ssh_options": target.options,
            "lost_after": target.lost_after_s,
            "pack": target.packed,
            "keep": target.keep,
            "job": target.job,
            **self.settings_type.restored_values(stored),
        }
        settings = msgspec.convert(values, self.settings_type)
        folder = Path(target.folder) if target.folder else None
        return Site(name, target.provider, settings, python=target.python, folder=folder)

    async def connect(self, target: Target) -> Relay:
        if target.login:
            return await ssh.connect(target)
        # The site's `python` is for the jobs' hosts. Here, we have our own.
        return await local.connect(msgspec.structs.replace(target, python=None))

    async def wait_for_login(self, target: Target) -> bool:
        return await ssh.wait_for_login(target)


def _front_end(site: SchedulerSite) -> Target:
    if site.makes_hosts:
        # Its `root` and `python` are those in the hosts that it makes.
        site = dataclasses.replace(site, root=None, python=None)
    if site.settings.login:
        return ssh.target(site, site.settings.login, site.settings.ssh_options)
    return local.target(site)


def _job_settings_digest(site: SchedulerSite) -> str:
    """A digest of what the site's jobs ask for, which a lease's record keeps as its `terms`.

    Jobs that were submitted with another digest are given no more work. It covers keys by name, and none that is at its
    default, so that a new key leaves the digests of live leases alone.
    """
    defaults = type(site.settings)()
    job_settings: dict[str, object] = {"slots": site.slots, "gpus": site.gpus, "root": site.root}
    for name, key in keys_of(type(site.settings)).items():
        value = getattr(site.settings, name)
        if key.affects_jobs and value != getattr(defaults, name):
            job_settings[name] = value
    return digest(msgspec.json.encode(job_settings, order="sorted"))
