"""`check`: examining every host of some sites at once."""

import asyncio
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from benchyard import providers
from benchyard.api import sites
from benchyard.api.campaign import load
from benchyard.campaign.sites import Site
from benchyard.errors import SiteError
from benchyard.providers import health
from benchyard.providers.health import Checkup
from benchyard.providers.relay import RefusedError
from benchyard.store.records import Target


def check(choices: Sequence[str], file: str | None) -> list[tuple[Site, list[Checkup]]]:
    """The chosen sites, or else those that the campaign uses, or else this machine."""
    campaign = None if file is None else load(file)
    planner = campaign._planner(choices, None, None) if campaign else None
    if planner and not choices:
        chosen = planner.sites
    else:
        chosen = {site.name: site for choice in choices or ["local"] for site in sites.choose(choice, file)}
    engines = planner.build().engines() if planner else {}
    results = campaign._output(None).absolute() if campaign else Path.cwd()

    async def examine_site(site: Site) -> tuple[Site, list[Checkup]]:
        targets = providers.of(site).targets(site)
        return site, await asyncio.gather(*(_examine(each, engines.get(site.name, []), results) for each in targets))

    async def examine_all() -> list[tuple[Site, list[Checkup]]]:
        return await asyncio.gather(*map(examine_site, chosen.values()))

    return asyncio.run(examine_all())


async def _examine(target: Target, engines: Sequence[tuple[str, ...]], results: Path) -> Checkup:
    """The host's default container engine is always tried, but only `engines` must work."""
    checkup = Checkup(target.host)
    try:
        relay = await health.connect(target)
        try:
            await health.examine(relay, target, checkup, list(dict.fromkeys([(), *engines])), {})
        finally:
            await relay.close()
        if "area" not in checkup.facts:
            _examine_results(checkup, results)
        health.check_engines(checkup, engines)
    except RefusedError as error:
        checkup.problem = str(health.unusable(target, error))
    except SiteError as error:
        checkup.problem = str(error)
    return checkup


def _examine_results(checkup: Checkup, results: Path) -> None:
    """With no `root`, this machine works in the results folder, which may not exist yet."""
    folder = next(path for path in (results, *results.parents) if os.path.isdir(path))
    if not os.access(folder, os.W_OK):
        raise SiteError(f"{checkup.host}: you cannot write to {folder}. Name another results folder with `run -o`.")
    checkup.facts.update(area=str(folder), free_bytes=shutil.disk_usage(folder).free)
