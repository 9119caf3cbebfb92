"""`check`: examining every host of some sites at once."""

import asyncio
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from benchyard.agent.protocol import requests
from benchyard.analysis.export.formats import to_json
from benchyard.api import sites
from benchyard.api.printout import Printout
from benchyard.api.source import CampaignSource
from benchyard.display import host_checks
from benchyard.errors import SiteError
from benchyard.model.plan import Plan, RunSettings
from benchyard.model.records import Target
from benchyard.model.site import Site
from benchyard.providers import health, recording, registry
from benchyard.providers.abilities import SelfCheck
from benchyard.providers.base import JobRequest, Scheduler, SchedulerUnreachableError, Submission, SubmitRejectedError
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.health import HostCheck
from benchyard.providers.queries import named_job
from benchyard.runtime.connect import connect
from benchyard.text.printable import printable
from benchyard.transport.relay import BARE, Relay, RemoteError

_IRRELEVANT_ON_A_FRONT_END = ("gpus", "gpu_models", "load", "busy_users")


def check_printout(choices: Sequence[str], file: str | None, form: str, fit: int | None) -> Printout:
    """What `benchyard check` shows. It has failed if any host cannot be used."""
    examined = check(choices, file)
    has_failed = any(host.problem for _, hosts in examined for host in hosts)
    if form == "json":
        records = [host_checks.record(site, host) for site, hosts in examined for host in hosts]
        return Printout(to_json(records), has_failed=has_failed)
    parts = [
        host_checks.table(site, hosts, fit) + printable(host_checks.errors_and_warnings(hosts))
        for site, hosts in examined
    ]
    return Printout("\n".join(parts), has_failed=has_failed)


def check(choices: Sequence[str], file: str | None) -> list[tuple[Site, list[HostCheck]]]:
    """The chosen sites, or else those that the campaign uses, or else this machine. A pool gives its sites."""
    campaign = None if file is None else CampaignSource.from_file(file)
    planner = campaign.planner(choices) if campaign else None
    if planner and not choices:
        chosen = planner.sites
    else:
        chosen = {site.name: site for choice in choices or ["local"] for site in sites.choose(choice, file)}
    plan = planner.build() if planner else Plan("")
    engines = plan.engines()
    results = campaign.results_folder().absolute() if campaign else Path.cwd()

    members: dict[str, Site] = {}
    needed: dict[str, list[tuple[str, ...]]] = {}
    run_settings: dict[str, list[RunSettings]] = {}
    for site in chosen.values():
        for member in site.members or [site]:
            members.setdefault(member.name, member)
            needed.setdefault(member.name, []).extend([*engines.get(site.name, []), *engines.get(member.name, [])])
            used = {point.run_settings for point in plan.points if point.site in (site.name, member.name)}
            used.update(at for task in plan.tasks for name, at in task.foreseen if name in (site.name, member.name))
            run_settings.setdefault(member.name, []).extend(plan.run_settings[index] for index in sorted(used))

    async def examine_site(site: Site) -> tuple[Site, list[HostCheck]]:
        if site.has_scheduler:
            return site, [await _examine_front(site)]
        targets = registry.targets(site)
        conditions = _conditions(run_settings[site.name], site.sudo)
        return site, await asyncio.gather(*(_examine(each, needed[site.name], conditions, results) for each in targets))

    async def examine_all() -> list[tuple[Site, list[HostCheck]]]:
        return await asyncio.gather(*map(examine_site, members.values()))

    return asyncio.run(examine_all())


def _conditions(in_use: Sequence[RunSettings], sudo: bool) -> dict[str, Any]:
    tunes = {repr(run_settings.tune): run_settings.tune for run_settings in in_use if run_settings.tune}
    monitors = dict.fromkeys(monitor for run_settings in in_use for monitor in run_settings.monitors if not monitor.run)
    return {"tunes": list(tunes.values()), "monitors": msgspec.to_builtins(list(monitors)), "sudo": sudo}


async def _examine_conditions(relay: Relay, target: Target, host_check: HostCheck, conditions: dict[str, Any]) -> None:
    if not conditions["tunes"] and not conditions["monitors"]:
        return
    if target.python == BARE:
        obstacles = ["it needs Python"] * len(conditions["tunes"])
        faults = ["monitors need Python."]
    else:
        obstacles, faults = await relay.ask(requests.conditions, **conditions)
    host_check.facts["faults"] = [*host_check.facts.get("faults", ()), *(faults if conditions["monitors"] else ())]
    if obstacles:
        raise SiteError(
            "\n       ".join(f"{host_check.host}: tune: {text}." for text in list(dict.fromkeys(obstacles))[:5])
        )


async def _examine(
    target: Target, engines: Sequence[tuple[str, ...]], conditions: dict[str, Any], results: Path
) -> HostCheck:
    """The host's default container engine is always tried, but only `engines` must work."""
    host_check = HostCheck(target.host)
    try:
        relay = await connect(target)
        try:
            await health.examine(relay, target, host_check, list(dict.fromkeys([(), *engines])), {})
            await _examine_conditions(relay, target, host_check, conditions)
        finally:
            await relay.close()
        if "area" not in host_check.facts:
            _examine_results(host_check, results)
        health.check_engines(host_check, engines)
    except RemoteError as error:
        host_check.problem = str(health.unusable(target, error))
    except SiteError as error:
        host_check.problem = str(error)
    return host_check


async def _examine_front(site: Site) -> HostCheck:
    (target,) = registry.targets(site)
    host_check = HostCheck(target.host)
    try:
        relay = await connect(target)
        try:
            await health.examine(relay, target, host_check, [], {})
            await _examine_scheduler(registry.scheduler(site), await FrontEnd.open(relay, target.host), host_check)
        finally:
            await relay.close()
    except SchedulerUnreachableError as error:
        advice = "Try again later, or ask the cluster's administrators."
        host_check.problem = f"{target.host}: the scheduler does not answer: {str(error).rstrip('.')}. {advice}"
    except SubmitRejectedError as error:
        host_check.problem = f"{site.label}: {error}"
    except SiteError as error:
        host_check.problem = str(error)
    host_check.facts = {name: fact for name, fact in host_check.facts.items() if name not in _IRRELEVANT_ON_A_FRONT_END}
    return host_check


async def _examine_scheduler(scheduler: Scheduler, front: FrontEnd, host_check: HostCheck) -> None:
    name = "benchyard-check"
    if isinstance(scheduler, SelfCheck) and (warnings := await scheduler.examine(front)):
        host_check.facts["faults"] = [*host_check.facts.get("faults", ()), *warnings]
    await scheduler.poll(front, name)
    if not scheduler.settings.job:
        submitter = (await recording.submit_command(scheduler, Submission(name, JobRequest(), "/job.sh", "/"))).argv[0]
        try:
            await front.relay.ask(requests.find_program, program=submitter)
        except RemoteError as error:
            raise SiteError(f"{front.host}: {error}. Name a machine that can submit jobs as `login`.") from None
    elif (job := await named_job(scheduler, front)).state != "running":
        raise SiteError(f"{scheduler.site.name}: {job}. Wait until it runs, or name another.")


def _examine_results(host_check: HostCheck, results: Path) -> None:
    """With no `root`, this machine works in the results folder, which may not exist yet."""
    folder = next(path for path in (results, *results.parents) if os.path.isdir(path))
    if not os.access(folder, os.W_OK):
        raise SiteError(f"{host_check.host}: you cannot write to {folder}. Name another results folder with `run -o`.")
    host_check.facts.update(area=str(folder), free_bytes=shutil.disk_usage(folder).free)
