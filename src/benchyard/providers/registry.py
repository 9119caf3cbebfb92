"""Slurm, LSF and OAR. Each adds only its commands, its parsers and its table of states to `base.Scheduler`."""

import importlib

from benchyard.campaign.sites import Site
from benchyard.providers.base import Scheduler


def of(site: Site) -> Scheduler:
    module = importlib.import_module(f"benchyard.providers.{site.provider}.scheduler")
    scheduler: Scheduler = getattr(module, site.provider.capitalize())(site)
    return scheduler
